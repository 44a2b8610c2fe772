package signingtest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"math/big"
	"slices"
	"time"

	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"
)

// Services says which parts of a Sigstore a root lists, or a signer uses.
type Services struct{ Log, CertificateLog, Timestamps bool }

// Sigstore is a test authority for keyless signatures. Its log and its timestamps
// are sigstore-go's. Its certificates are made here, since that library's are never
// in a certificate log and never old.
type Sigstore struct {
	virtual      *ca.VirtualSigstore
	issuer       *x509.Certificate
	key, certLog *ecdsa.PrivateKey
}

// NewSigstore returns a new authority.
func NewSigstore() *Sigstore {
	s := &Sigstore{virtual: must(ca.NewVirtualSigstore()), key: newKey(), certLog: newKey()}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test authority"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	s.issuer = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, s.key.Public(), s.key))))
	return s
}

func (s *Sigstore) certLogID() []byte {
	id := sha256.Sum256(must(x509.MarshalPKIXPublicKey(s.certLog.Public())))
	return id[:]
}

// TrustedRoot returns a trusted_root.json that lists the given services.
func (s *Sigstore) TrustedRoot(listed Services) []byte {
	var logs, certLogs map[string]*root.TransparencyLog
	var stamps []root.TimestampingAuthority
	if listed.Log {
		logs = s.virtual.RekorLogs()
		for id, log := range logs {
			log.ID = must(hex.DecodeString(id))
		}
	}
	if listed.CertificateLog {
		certLogs = map[string]*root.TransparencyLog{hex.EncodeToString(s.certLogID()): {
			ID: s.certLogID(), PublicKey: s.certLog.Public(), ValidityPeriodStart: s.issuer.NotBefore,
			HashFunc: crypto.SHA256, SignatureHashFunc: crypto.SHA256,
		}}
	}
	if listed.Timestamps {
		stamps = s.virtual.TimestampingAuthorities()
	}
	issuers := []root.CertificateAuthority{&root.FulcioCertificateAuthority{Root: s.issuer, ValidityPeriodStart: s.issuer.NotBefore}}
	return must(must(root.NewTrustedRoot(root.TrustedRootMediaType01, issuers, certLogs, stamps, logs)).MarshalJSON())
}

// Identity returns a signer for an e-mail address. Its certificate lasts ten minutes
// from issued, and its signatures enter the log at signed.
func (s *Sigstore) Identity(issuer, email string, used Services, issued, signed time.Time) *Signer {
	key := newKey()
	template := &x509.Certificate{
		SerialNumber: big.NewInt(2), EmailAddresses: []string{email}, NotBefore: issued, NotAfter: issued.Add(10 * time.Minute),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, 1}, Value: []byte(issuer)}},
	}
	certificate := must(x509.CreateCertificate(rand.Reader, template, s.issuer, key.Public(), s.key))
	if used.CertificateLog {
		template.ExtraExtensions = append(template.ExtraExtensions, s.signedTimestamp(must(x509.ParseCertificate(certificate)), issued))
		certificate = must(x509.CreateCertificate(rand.Reader, template, s.issuer, key.Public(), s.key))
	}
	return &Signer{key: key, keyless: &keyless{s.virtual, used, certificate, signed}}
}

// signedTimestamp is an embedded signed certificate timestamp, as RFC 6962 lays it out.
func (s *Sigstore) signedTimestamp(draft *x509.Certificate, at time.Time) pkix.Extension {
	sized := func(width int, content []byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(content)))[4-width:], content...)
	}
	when := binary.BigEndian.AppendUint64(nil, uint64(at.UnixMilli()))
	issuer := sha256.Sum256(s.issuer.RawSubjectPublicKeyInfo)
	sig := sign(s.certLog, slices.Concat([]byte{0, 0}, when, []byte{0, 1}, issuer[:], sized(3, draft.RawTBSCertificate), sized(2, nil)))
	stamp := slices.Concat([]byte{0}, s.certLogID(), when, sized(2, nil), []byte{4, 3}, sized(2, sig))
	return pkix.Extension{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11129, 2, 4, 2}, Value: must(asn1.Marshal(sized(2, sized(2, stamp))))}
}

// keyless adds a keyless signer's certificate, log entry and timestamp to its proofs.
type keyless struct {
	virtual     *ca.VirtualSigstore
	used        Services
	certificate []byte
	at          time.Time
}

func (w *keyless) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.certificate})
}

func (w *keyless) log(entry []byte) (record tlog.RekorPayload, entryTimestamp []byte) {
	record = tlog.RekorPayload{Body: base64.StdEncoding.EncodeToString(entry), IntegratedTime: w.at.Unix(), LogID: must(w.virtual.RekorLogID())}
	return record, must(w.virtual.RekorSignPayload(record))
}

func (w *keyless) annotate(p Proof, stamped, entry []byte) {
	p.Annotations["dev.sigstore.cosign/certificate"] = string(w.pem())
	if w.used.Log {
		record, entryTimestamp := w.log(entry)
		p.Annotations["dev.sigstore.cosign/bundle"] = string(must(json.Marshal(object{"SignedEntryTimestamp": entryTimestamp, "Payload": record})))
	}
	if w.used.Timestamps {
		p.Annotations["dev.sigstore.cosign/rfc3161timestamp"] = string(must(json.Marshal(object{
			"SignedRFC3161Timestamp": must(w.virtual.TimestampResponse(stamped)),
		})))
	}
}

func (w *keyless) material(sig, entry []byte) object {
	material := object{"certificate": object{"rawBytes": w.certificate}}
	if w.used.Log {
		record, entryTimestamp := w.log(entry)
		inclusion := must(w.virtual.GetInclusionProof(entry))
		material["tlogEntries"] = []object{{
			"logId": object{"keyId": must(hex.DecodeString(record.LogID))}, "kindVersion": object{"kind": "dsse", "version": "0.0.1"},
			"integratedTime": record.IntegratedTime, "canonicalizedBody": entry, "inclusionPromise": object{"signedEntryTimestamp": entryTimestamp},
			"inclusionProof": object{
				"rootHash": must(hex.DecodeString(*inclusion.RootHash)), "treeSize": *inclusion.TreeSize,
				"checkpoint": object{"envelope": *inclusion.Checkpoint},
			},
		}}
	}
	if w.used.Timestamps {
		material["timestampVerificationData"] = object{"rfc3161Timestamps": []object{{"signedTimestamp": must(w.virtual.TimestampResponse(sig))}}}
	}
	return material
}
