package bus

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/billet-sched/billet/internal/text/textfile"
)

// These options read their files at each connection, as the library's do. They also
// take a file that has been pasted or saved on Windows.

func credentialsOption(path string) nats.Option {
	readJWT := func() (string, error) {
		data, err := textfile.Read(path)
		if err != nil {
			return "", err
		}
		defer clear(data)
		return jwt.ParseDecoratedJWT(data)
	}
	return nats.UserJWT(readJWT, signWith(path))
}

func nkeyOption(path string) (nats.Option, error) {
	key, err := readUserKey(path)
	if err != nil {
		return nil, err
	}
	defer key.Wipe()
	public, err := key.PublicKey()
	return nats.Nkey(public, signWith(path)), err
}

func readUserKey(path string) (nkeys.KeyPair, error) {
	data, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	defer clear(data)
	return jwt.ParseDecoratedUserNKey(data)
}

func signWith(path string) nats.SignatureHandler {
	return func(nonce []byte) ([]byte, error) {
		key, err := readUserKey(path)
		if err != nil {
			return nil, err
		}
		defer key.Wipe()
		return key.Sign(nonce)
	}
}

// authorityReader returns nil if no file is named.
func authorityReader(path string) nats.RootCAsHandler {
	if path == "" {
		return nil
	}
	return func() (*x509.CertPool, error) {
		data, err := textfile.Read(path)
		if err != nil {
			return nil, fmt.Errorf("read the CA: %w", err)
		}
		authorities := x509.NewCertPool()
		if !authorities.AppendCertsFromPEM(data) {
			return nil, fmt.Errorf("read the CA: %s holds no PEM certificate", path)
		}
		return authorities, nil
	}
}

// certificateReader returns nil if no file is named.
func certificateReader(certPath, keyPath string) nats.TLSCertHandler {
	if certPath == "" {
		return nil
	}
	return func() (tls.Certificate, error) {
		cert, certErr := textfile.Read(certPath)
		key, keyErr := textfile.Read(keyPath)
		pair, pairErr := tls.X509KeyPair(cert, key)
		if err := cmp.Or(certErr, keyErr, pairErr); err != nil {
			return pair, fmt.Errorf("read the client certificate %s: %w", certPath, err)
		}
		return pair, nil
	}
}
