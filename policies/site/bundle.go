package site

import (
	"bytes"
	"compress/gzip"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/bundle"
	"github.com/open-policy-agent/opa/v1/keys"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

const (
	// bundleKeyID is the name under which stock OPA looks for a key unless told otherwise.
	bundleKeyID = "default"
	// serialKey is the serial's key in the manifest's metadata, which the signature covers.
	serialKey = "sallyport_serial"
)

// Bundle returns a revision as a standard OPA bundle. A gateway refuses one whose
// serial is lower than that of the last one it loaded. With no key it is not signed.
func Bundle(revision *policies.Revision, serial int64, privateKeyPEM []byte) ([]byte, error) {
	if serial < 1 || serial > maxQuantity {
		return nil, fmt.Errorf("a bundle's serial is between 1 and %d", int64(maxQuantity))
	}
	files, err := policies.Sources(revision.Bytes())
	if err != nil {
		return nil, err
	}
	modules, err := source.Parse(files)
	if err != nil {
		return nil, err
	}
	b := bundle.Bundle{Manifest: bundle.Manifest{
		Revision: strconv.FormatInt(serial, 10),
		Metadata: map[string]any{serialKey: strconv.FormatInt(serial, 10)},
	}}
	b.Manifest.SetRegoVersion(ast.RegoV1)
	if err := source.DecodeJSON(files[source.DataFile], &b.Data); err != nil {
		return nil, err
	}
	roots := slices.Collect(maps.Keys(b.Data))
	for _, name := range slices.Sorted(maps.Keys(modules)) {
		roots = append(roots, source.RootOf(modules[name]))
		b.Modules = append(b.Modules, bundle.ModuleFile{URL: name, Path: name, Raw: []byte(files[name]), Parsed: modules[name]})
	}
	slices.Sort(roots)
	b.Manifest.Roots = new(slices.Compact(roots))
	if privateKeyPEM != nil {
		algorithm, err := signingAlgorithm(privateKeyPEM)
		if err != nil {
			return nil, err
		}
		if err := b.GenerateSignature(bundle.NewSigningConfig(string(privateKeyPEM), algorithm, ""), bundleKeyID, false); err != nil {
			return nil, fmt.Errorf("signing the bundle: %w", err)
		}
	}
	var archive bytes.Buffer
	err = bundle.NewWriter(&archive).DisableFormat(true).Write(b)
	return archive.Bytes(), err
}

// LoadBundle compiles a bundle that the key's owner signed. The file is read once,
// so what was verified is what is compiled. Its built-in rules must be this
// program's own: not even the signer can change the rules that are never relaxed.
func LoadBundle(file string, publicKeyPEM []byte) (*policies.Revision, error) {
	archive, err := readAtMost(file, maxPolicyBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read the policy bundle: %w", err)
	}
	return CompileBundle(file, archive, publicKeyPEM)
}

// CompileBundle is [LoadBundle] for an archive that has been read. file names it in errors.
func CompileBundle(file string, archive, publicKeyPEM []byte) (*policies.Revision, error) {
	b, err := verifyBundle(archive, publicKeyPEM)
	if err != nil {
		return nil, fmt.Errorf("policy bundle %s: %w", file, err)
	}
	sources, serial, err := unpackBundle(&b)
	if err != nil {
		return nil, fmt.Errorf(`policy bundle %s: %w; make it again with this version's "sallyport policy bundle --sign"`, file, err)
	}
	return compile(sources, serial)
}

func verifyBundle(archive, publicKeyPEM []byte) (bundle.Bundle, error) {
	algorithm, err := verifyingAlgorithm(publicKeyPEM)
	if err != nil {
		return bundle.Bundle{}, err
	}
	if err := checkUnpackedSize(archive); err != nil {
		return bundle.Bundle{}, err
	}
	trusted := map[string]*keys.Config{bundleKeyID: {Key: string(publicKeyPEM), Algorithm: algorithm}}
	// Naming the key is what makes OPA refuse a bundle that has no signature.
	b, err := bundle.NewReader(bytes.NewReader(archive)).
		WithBundleVerificationConfig(bundle.NewVerificationConfig(trusted, bundleKeyID, "", nil)).
		Read()
	if err != nil {
		return b, fmt.Errorf(`it has no valid signature from the bundle key (%w); sign it with "sallyport policy bundle --sign"`, err)
	}
	return b, nil
}

func checkUnpackedSize(archive []byte) error {
	const limit = 2 * maxPolicyBytes
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	var size int64
	if err == nil {
		size, err = io.Copy(io.Discard, io.LimitReader(unzipped, limit+1))
	}
	if err != nil {
		return fmt.Errorf("it is not a complete .tar.gz file (%w); copy it again", err)
	}
	if size > limit {
		return fmt.Errorf("it unpacks to more than %d MiB", limit>>20)
	}
	return nil
}

func unpackBundle(b *bundle.Bundle) (sources map[string]string, serial int64, err error) {
	written, _ := b.Manifest.Metadata[serialKey].(string)
	if serial, err = strconv.ParseInt(written, 10, 64); err != nil || serial < 1 {
		return nil, 0, errors.New("its manifest has no serial")
	}
	sources = map[string]string{}
	for _, module := range b.Modules {
		sources[strings.TrimPrefix(module.Path, "/")] = string(module.Raw)
	}
	builtin, err := policies.BuiltinRules()
	if err != nil {
		return nil, 0, err
	}
	theirs := maps.Clone(sources)
	maps.DeleteFunc(theirs, func(name, _ string) bool { return strings.HasPrefix(name, source.SitePrefix) })
	if !maps.Equal(theirs, builtin) {
		return nil, 0, errors.New("its built-in rules are not those of this gateway")
	}
	sources[source.DataFile], err = source.EncodeData(b.Data)
	return sources, serial, err
}

// NewBundleKey makes a P-256 key pair for [Bundle] and [LoadBundle].
// Stock OPA knows the algorithm as ES256.
func NewBundleKey() (privatePEM, publicPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), nil
}

func pemBytes(content []byte) []byte {
	if block, _ := pem.Decode(content); block != nil {
		return block.Bytes
	}
	return nil
}

func signingAlgorithm(privatePEM []byte) (string, error) {
	key, err := x509.ParsePKCS8PrivateKey(pemBytes(privatePEM))
	signer, signs := key.(crypto.Signer)
	if err != nil || !signs {
		return "", errors.New(`the signing key is not an unencrypted PEM "PRIVATE KEY"; "openssl pkey" converts other forms`)
	}
	return algorithmOf(signer.Public())
}

func verifyingAlgorithm(publicPEM []byte) (string, error) {
	key, err := x509.ParsePKIXPublicKey(pemBytes(publicPEM))
	if err != nil {
		return "", errors.New(`the bundle key is not a PEM "PUBLIC KEY"; use the .pub file`)
	}
	return algorithmOf(key)
}

// algorithmOf derives the algorithm from the key, so that a forged signature cannot choose a weaker one.
func algorithmOf(public crypto.PublicKey) (string, error) {
	if key, ok := public.(*ecdsa.PublicKey); ok && key.Curve == elliptic.P256() {
		return "ES256", nil
	}
	if key, ok := public.(*rsa.PublicKey); ok && key.N.BitLen() >= 2048 {
		return "RS256", nil
	}
	return "", errors.New("a bundle key must be P-256, or RSA of 2048 bits or more")
}
