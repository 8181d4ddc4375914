package peer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// socketOwner returns the owner of the open socket that is bound to from and connected to to.
func socketOwner(from, to netip.AddrPort) (User, error) {
	owner, err := ownerByNetlink(from, to)
	if err == nil || errors.Is(err, errNotOpen) || errors.Is(err, errClosed) {
		return owner, err
	}
	// A sandbox may forbid netlink, and a kernel without tcp_diag finds no socket.
	return ownerByProc(from, to)
}

// These are the structures of sock_diag(7). Ports and addresses are in network order.
type (
	diagSocketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              diagSocketID
	}
	diagReply struct {
		Header                                     unix.NlMsghdr
		Family, State, Timer, Retransmits          uint8
		ID                                         diagSocketID
		Expires, ReadQueue, WriteQueue, UID, Inode uint32
	}
)

// ownerByNetlink costs the same however many sockets the machine has.
func ownerByNetlink(from, to netip.AddrPort) (User, error) {
	const all = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: all}
	if from.Addr().Is4() {
		// This also finds an IPv6 socket that has connected to an IPv4 address.
		request.Family = unix.AF_INET
	}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	request.ID.Cookie = [2]uint32{all, all}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], from.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], to.Port())
	copy(request.ID.Source[:], from.Addr().AsSlice())
	copy(request.ID.Destination[:], to.Addr().AsSlice())

	reply, err := askSockDiag(request)
	if err != nil {
		return 0, err
	}
	// Where there is no such connection, the kernel answers with a listener on the same port.
	if reply.ID.DestinationPort != request.ID.DestinationPort {
		return 0, errNotOpen
	}
	if reply.Inode == 0 {
		return 0, errClosed
	}
	return User(reply.UID), nil
}

func askSockDiag(request diagRequest) (reply diagReply, err error) {
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return reply, err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return reply, err
	}
	defer unix.Close(fd) //nolint:errcheck // Nothing is buffered.
	if err := unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return reply, err
	}
	// The kernel has answered by the time that the request is sent.
	buffer := make([]byte, 1024)
	n, _, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT)
	if err != nil {
		return reply, err
	}
	_, err = binary.Decode(buffer[:n], binary.NativeEndian, &reply)
	if err != nil || reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return reply, errors.New("sock_diag found no socket")
	}
	return reply, nil
}

// ownerByProc reads the tables of all sockets, which proc_net(5) describes.
func ownerByProc(from, to netip.AddrPort) (User, error) {
	if from.Addr().Is4() {
		owner, err := searchTable("/proc/net/tcp", procAddress(from), procAddress(to))
		if !errors.Is(err, errNotOpen) {
			return owner, err
		}
	}
	owner, err := searchTable("/proc/net/tcp6", procAddress(asIPv6(from)), procAddress(asIPv6(to)))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, errNotOpen // The kernel has no IPv6.
	}
	return owner, err
}

func asIPv6(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(address.Addr().As16()), address.Port())
}

// procAddress writes an address as the tables do: 32 bits at a time, in the machine's byte order.
func procAddress(address netip.AddrPort) string {
	var text []byte
	for ip := address.Addr().AsSlice(); len(ip) > 0; ip = ip[4:] {
		text = fmt.Appendf(text, "%08X", binary.NativeEndian.Uint32(ip))
	}
	return fmt.Sprintf("%s:%04X", text, address.Port())
}

func searchTable(path, from, to string) (User, error) {
	const localColumn, remoteColumn, uidColumn, inodeColumn = 1, 2, 7, 9
	table, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer table.Close()
	rows := bufio.NewScanner(table)
	for rows.Scan() {
		row := strings.Fields(rows.Text())
		if len(row) > inodeColumn && row[localColumn] == from && row[remoteColumn] == to {
			if row[inodeColumn] == "0" {
				return 0, errClosed
			}
			uid, err := strconv.ParseUint(row[uidColumn], 10, 32)
			return User(uid), err
		}
	}
	if err := rows.Err(); err != nil {
		return 0, err
	}
	return 0, errNotOpen
}
