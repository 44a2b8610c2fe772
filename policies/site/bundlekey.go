package site

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
)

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
