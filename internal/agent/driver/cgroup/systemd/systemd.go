// Package systemd owns what the agent asks of the system's service manager, over D-Bus.
package systemd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
)

// timeout bounds each conversation with systemd.
const timeout = 30 * time.Second

// Service describes a system service.
type Service struct {
	Name string
	// Delegated services may make cgroups beneath their own.
	Delegated bool
	// LeavesProcesses means that stopping the service does not kill all its processes.
	LeavesProcesses bool

	properties map[string]any
}

// ServiceOf returns the system service whose v2 cgroup is dir, or nil if there is none.
func ServiceOf(dir string) (*Service, error) {
	name := filepath.Base(dir)
	// The directory's presence is how sd_booted(3) tells that systemd runs.
	if _, err := os.Stat("/run/systemd/system"); err != nil || !strings.HasSuffix(name, ".service") {
		return nil, nil
	}
	var properties map[string]any
	err := withConnection(func(ctx context.Context, conn *dbus.Conn) (err error) {
		properties, err = conn.GetUnitTypePropertiesContext(ctx, name, "Service")
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("ask systemd about %s: %w", name, err)
	}
	// A user's own service can have the name of a system service.
	if group, _ := properties["ControlGroup"].(string); group == "" || !strings.HasSuffix(dir, group) {
		return nil, nil
	}
	return &Service{
		Name:            name,
		Delegated:       properties["Delegate"] == true,
		LeavesProcesses: properties["KillMode"] == "process" || properties["KillMode"] == "none",
		properties:      properties,
	}, nil
}

type (
	addressPrefix struct {
		Family  int32
		Address []byte
		Length  uint32
	}
	deviceRule struct{ Path, Access string }
	deviceRate struct {
		Path string
		Rate uint64
	}
)

// inherited lists the settings that bind a service through its cgroup, and so would
// not follow a process into a scope, each with a value of its type.
var inherited = map[string]any{
	"Slice":               "",
	"AllowedCPUs":         []byte{},
	"AllowedMemoryNodes":  []byte{},
	"CPUQuotaPerSecUSec":  uint64(0),
	"CPUWeight":           uint64(0),
	"MemoryHigh":          uint64(0),
	"MemoryMax":           uint64(0),
	"MemorySwapMax":       uint64(0),
	"TasksMax":            uint64(0),
	"IOWeight":            uint64(0),
	"IOReadBandwidthMax":  []deviceRate{},
	"IOWriteBandwidthMax": []deviceRate{},
	"IOReadIOPSMax":       []deviceRate{},
	"IOWriteIOPSMax":      []deviceRate{},
	"DevicePolicy":        "",
	"DeviceAllow":         []deviceRule{},
	"IPAddressAllow":      []addressPrefix{},
	"IPAddressDeny":       []addressPrefix{},
}

// MoveToScope moves this process into a new scope beside the service, with a delegated
// cgroup and the service's limits. systemd removes a scope once its processes have ended.
func (s *Service) MoveToScope() error {
	name := strings.TrimSuffix(strings.ReplaceAll(s.Name, "@", "-"), ".service") + scopeSuffix()
	properties := []dbus.Property{
		dbus.PropDescription("Tasks of " + s.Name),
		dbus.PropPids(uint32(os.Getpid())),
		// At a shutdown the agent then stops first, and can hand over its leaders.
		dbus.PropBefore(s.Name),
		{Name: "Delegate", Value: godbus.MakeVariant(true)},
		{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
	}
	for setting, example := range inherited {
		value, known := s.properties[setting]
		if !known {
			continue
		}
		typed := reflect.New(reflect.TypeOf(example))
		if err := godbus.Store([]any{value}, typed.Interface()); err != nil {
			return fmt.Errorf("read %s of %s: %w", setting, s.Name, err)
		}
		properties = append(properties, dbus.Property{
			Name:  setting,
			Value: godbus.MakeVariant(typed.Elem().Interface()),
		})
	}
	err := withConnection(func(ctx context.Context, conn *dbus.Conn) error {
		done := make(chan string, 1)
		if _, err := conn.StartTransientUnitContext(ctx, name, "fail", properties, done); err != nil {
			return err
		}
		select {
		case result := <-done:
			if result != "done" {
				return fmt.Errorf("its job ended as %q", result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		return fmt.Errorf("ask systemd to start %s: %w", name, err)
	}
	return nil
}

// IsOwnScope reports whether dir is the cgroup of a scope that this process has asked for.
func IsOwnScope(dir string) bool { return strings.HasSuffix(dir, scopeSuffix()) }

func scopeSuffix() string { return fmt.Sprintf("-tasks-%d.scope", os.Getpid()) }

// withConnection uses the system bus or, for root on a machine without one, systemd's own socket.
func withConnection(use func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := dbus.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(ctx, conn)
}
