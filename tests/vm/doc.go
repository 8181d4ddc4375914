// Package vm tests the packaged units under systemd 252 and cgroups v2, on a real kernel
// in QEMU. Run ./fetch once to download the guest. The test copies its own program into
// the guest and runs there too, so the checks are ordinary Go subtests.
//
// For an older system, with systemd 247 and Linux 5.10, run "./fetch bullseye" and set BILLET_TEST_GUEST=bullseye.
//
// It runs only with BILLET_TEST_SLOW=1. It is left out under the race detector, which would see
// nothing of the programs.
package vm
