package signing

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sigstore/cosign/v2/pkg/cosign"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
)

// GenerateKey makes a cosign key pair with an empty password, readable only by its
// owner. It is safe to repeat: it never replaces a key, and restores a missing public half.
func GenerateKey(privatePath, publicPath string) error {
	_, publicErr := os.Stat(publicPath)
	if _, err := os.Stat(privatePath); errors.Is(err, fs.ErrNotExist) {
		if publicErr == nil {
			return fmt.Errorf("%s has no private key at %s; restore that file, or remove the public key to make a new pair", publicPath, privatePath)
		}
		pair, err := cosign.GenerateKeyPair(nil)
		if err != nil {
			return fmt.Errorf("generating the image key: %w", err)
		}
		// A crash between the two writes leaves the private key, from which the next call derives the public one.
		if err := createFile(privatePath, pair.PrivateBytes); err != nil {
			return err
		}
		return createFile(publicPath, pair.PublicBytes)
	}
	if publicErr == nil {
		return nil
	}
	key, err := loadPrivateKey(privatePath)
	if err != nil {
		return err
	}
	public, err := key.PublicKey()
	if err != nil {
		return err
	}
	text, err := cryptoutils.MarshalPublicKeyToPEM(public)
	if err != nil {
		return err
	}
	return createFile(publicPath, text)
}

// loadPrivateKey reads a cosign key whose password is empty or in COSIGN_PASSWORD.
func loadPrivateKey(path string) (signature.SignerVerifier, error) {
	text, err := readSmallFile(path, maxTrustFileBytes)
	if err != nil {
		return nil, fmt.Errorf("reading the signing key: %w", err)
	}
	text = decodeText(text)
	key, err := cosign.LoadPrivateKey(text, nil, nil)
	if password := os.Getenv("COSIGN_PASSWORD"); err != nil && password != "" {
		key, err = cosign.LoadPrivateKey(text, []byte(password), nil)
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened as a cosign private key (%w); if it has a password, set COSIGN_PASSWORD", filepath.Base(path), err)
	}
	return key, nil
}

// parsePublicKey reads one PEM public key.
func parsePublicKey(text []byte) (authority, error) {
	block, rest := pem.Decode(text)
	if block == nil || block.Type != "PUBLIC KEY" {
		return authority{}, errors.New(`it is not a PEM "PUBLIC KEY"; give the .pub file that cosign generate-key-pair writes`)
	}
	if bytes.Contains(rest, []byte("-----BEGIN")) {
		return authority{}, errors.New("it holds more than one key; give each its own file")
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return authority{}, err
	}
	return newKey(public)
}

// newKey makes the authority of a public key, which is identified by the SHA-256 of its DER form.
func newKey(public crypto.PublicKey) (authority, error) {
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return authority{}, err
	}
	usual, err := signature.LoadDefaultVerifier(public, *cosign.GetDefaultLoadOptions(nil)...)
	if err != nil {
		return authority{}, fmt.Errorf("cosign does not sign with such a key: %w", err)
	}
	// Older cosign releases hash with SHA-256 whatever the key's size.
	older, err := signature.LoadVerifier(public, crypto.SHA256)
	if err != nil {
		return authority{}, err
	}
	return authority{Key: digestOf(der).String(), verifiers: []signature.Verifier{usual, older}}, nil
}
