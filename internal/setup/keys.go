package setup

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/billet-sched/billet/internal/text/textfile"
)

// certificateYears is long because nothing renews a certificate.
const certificateYears = 10

// authority signs the servers' certificates and nothing else, which is why a
// certificate alone admits a server to the cluster. Its key is never stored.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	pem         []byte
}

func newAuthority() (*authority, error) {
	return issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Billet CA " + rand.Text()[:8]},
		IsCA:    true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

// certify returns a server's certificate and key. It also holds for loopback, by
// which a worker reaches the server in its own process.
func (ca *authority) certify(host string) (certificate, key []byte, err error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Billet server"}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = append(template.IPAddresses, ip)
	} else {
		template.DNSNames = append(template.DNSNames, host)
	}
	leaf, err := issue(template, ca)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(leaf.key)
	return leaf.pem, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// issue makes a key and its certificate, which signs itself if by is nil.
func issue(template *x509.Certificate, by *authority) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if by == nil {
		by = &authority{certificate: template, key: key}
	}
	// A day early, for machines whose clocks are behind.
	template.NotBefore = time.Now().AddDate(0, 0, -1)
	template.NotAfter = time.Now().AddDate(certificateYears, 0, 0)
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, by.certificate, key.Public(), by.key)
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	certificate, err := x509.ParseCertificate(der)
	return &authority{certificate, key, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}, err
}

func newKey(generate func() (nkeys.KeyPair, error)) nkeys.KeyPair { return must(generate()) }
func public(key nkeys.KeyPair) string                             { return must(key.PublicKey()) }
func seed(key nkeys.KeyPair) []byte                               { return must(key.Seed()) }

// must is for calls that fail only without randomness or on a key without a seed.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func readKey(path string) (nkeys.KeyPair, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	key, err := nkeys.FromSeed(bytes.TrimSpace(data))
	if err == nil {
		_, err = key.PublicKey()
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return key, nil
}
