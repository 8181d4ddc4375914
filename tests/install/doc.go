// Package install tests Billet as it reaches its users: from a release's packages, from
// go install, and as a library. Its tests build without cgo and with -trimpath, as a
// release does, so the race detector would see nothing of the programs and they are left
// out under it. They run only with BILLET_TEST_SLOW=1.
package install
