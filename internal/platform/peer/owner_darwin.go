package peer

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// The table that netstat reads is a series of records, each with its length and kind
// and padded to 8 bytes. A connection's xinpcb_n comes before its xsocket_n. These are
// the kinds and offsets of XNU's netinet/in_pcb.h and sys/socketvar.h.
const (
	kindSocket, kindAddresses = 0x01, 0x10

	foreignPortAt, localPortAt, versionAt, foreignAt, localAt, addressesEnd = 16, 18, 44, 48, 64, 80
	stateAt, protocolAt, uidAt, socketEnd                                   = 26, 36, 64, 68

	versionIPv4       = 0x1 // INP_IPV4
	stateNoDescriptor = 0x1 // SS_NOFDREF
)

// socketOwner returns the owner of the open socket that is bound to from and connected to to.
func socketOwner(from, to netip.AddrPort) (User, error) {
	table, err := unix.SysctlRaw("net.inet.tcp.pcblist_n")
	// The table may grow between the call that measures it and the one that reads it.
	for try := 0; err == unix.ENOMEM && try < 5; try++ { //nolint:errorlint // It is not wrapped.
		table, err = unix.SysctlRaw("net.inet.tcp.pcblist_n")
	}
	if err != nil {
		return 0, err
	}
	order := binary.NativeEndian
	matches := false
	for first := true; len(table) >= 8; first = false {
		length := int(order.Uint32(table))
		kind := order.Uint32(table[4:])
		if length < 8 || length > len(table) {
			break
		}
		record := table[:length]
		table = table[min((length+7)&^7, len(table)):]
		switch {
		case first: // The table's header has a count in place of a kind.
		case kind == kindAddresses && length >= addressesEnd:
			matches = endpoint(record, localAt, localPortAt) == from && endpoint(record, foreignAt, foreignPortAt) == to
		case kind == kindSocket && length >= socketEnd && matches:
			// The record of a socket that has gone is all zeros, which would make it root's.
			if order.Uint32(record[protocolAt:]) != unix.IPPROTO_TCP || order.Uint16(record[stateAt:])&stateNoDescriptor != 0 {
				return 0, errClosed
			}
			return User(order.Uint32(record[uidAt:])), nil
		}
	}
	return 0, errNotOpen
}

func endpoint(record []byte, addressAt, portAt int) netip.AddrPort {
	ip := record[addressAt : addressAt+16]
	if record[versionAt]&versionIPv4 != 0 {
		ip = ip[12:]
	}
	address, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(record[portAt:]))
}
