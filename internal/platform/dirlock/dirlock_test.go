package dirlock

import (
	"syscall"
	"testing"
)

func TestACopyOfTheDescriptorDoesNotKeepTheLock(t *testing.T) {
	dir := t.TempDir()
	first, err := Acquire(dir)
	if err != nil {
		t.Fatal(err)
	}
	inherited, err := syscall.Dup(int(first.(lock).dir.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(inherited)
	if _, err := Acquire(dir); err == nil {
		t.Fatal("the directory was locked twice")
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	second, err := Acquire(dir)
	if err != nil {
		t.Fatal(err)
	}
	_ = second.Close()
}
