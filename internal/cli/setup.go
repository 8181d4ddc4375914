package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/bus"
)

func newSetup(a *app) *cobra.Command {
	var plan setup.Plan
	var hosts, submitters, readers []string
	cmd := &cobra.Command{
		Use:   "setup DIR",
		Short: "Generate certificates, accounts and credentials for a secure pool",
		Long: `Generate a CA, each server's certificate and configuration, and credentials for
workers, hosts, submitters and readers, in a new directory.

A credentials file is all that its holder needs: it names the holder, the pools
and the servers, and carries the CA. DIR/authority can admit anyone; keep it safe.`,
		Example: `  billet setup ./secure --servers head --hosts gpu-1,gpu-2 --submitters ann
  billet setup ./secure --servers head-1,head-2,head-3 --pools prod,test`,
		Args: cmdline.Takes("DIR", 1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(plan.Pools) == 0 {
				plan.Pools = []string{a.pool}
			}
			first := holders(bus.HostRole, hosts)
			first = append(first, holders(bus.SubmitterRole, submitters)...)
			first = append(first, holders(bus.ReaderRole, readers)...)
			s, err := setup.Create(args[0], plan, first)
			if err != nil {
				return err
			}
			return a.describeSetup(s, args[0], append(first, holders(bus.SubmitterRole, plan.Administrators)...))
		},
	}
	set := cmd.Flags()
	set.StringSliceVar(&plan.Servers, "servers", []string{"127.0.0.1"},
		"`HOST[:PORT],...` of one server, or of three or more, as other machines reach them")
	set.StringSliceVar(&plan.Pools, "pools", nil, "`names` of the pools (default that of --pool)")
	set.StringSliceVar(&plan.Administrators, "administrators", []string{"admin"},
		"`names` of the submitters who may change settings, drain, and act on anyone's tasks")
	set.StringSliceVar(&hosts, "hosts", []string{"host-1"}, "`ids` of the first hosts")
	set.StringSliceVar(&submitters, "submitters", []string{"submitter"}, "`names` of the first submitters")
	set.StringSliceVar(&readers, "readers", []string{"reader"}, "`names` of the first readers")
	cmd.AddCommand(newSetupAdd(a), newSetupRevoke(a), newSetupPush(a))
	return cmd
}

func holders(role bus.Role, names []string) []setup.Holder {
	var list []setup.Holder
	for _, name := range names {
		list = append(list, setup.Holder{Role: bus.Role(strings.ToLower(string(role))), Name: strings.TrimSpace(name)})
	}
	return list
}

func (a *app) describeSetup(s *setup.Setup, dir string, made []setup.Holder) error {
	if a.json() {
		return a.listCredentials(s, made)
	}
	a.stdout.Linef("The set-up is in %s. Give each server its directory, and run there:", dir)
	for _, server := range s.ServerDirs() {
		a.stdout.Linef("  %s --data-dir DIR", phrase.Command([]string{"scheduler", "--embedded", "--setup", server}))
	}
	a.stdout.Linef("Give each host and person one file, for runtime-agent --creds FILE or billet --creds FILE:")
	if err := a.listCredentials(s, made); err != nil {
		return err
	}
	a.stdout.Linef("For more: %s host|submitter|reader|worker NAME...", phrase.Command([]string{"billet", "setup", "add", dir}))
	return nil
}

func (a *app) listCredentials(s *setup.Setup, made []setup.Holder) error {
	listed := map[setup.Holder]bool{}
	for _, h := range made {
		if listed[h] {
			continue
		}
		listed[h] = true
		if a.json() {
			item := map[string]string{"role": string(h.Role), "name": h.Name, "creds": s.Credentials(h)}
			if err := a.stdout.JSONLine(item); err != nil {
				return err
			}
			continue
		}
		line := fmt.Sprintf("  %-9s  %s", h.Role, s.Credentials(h))
		if h.Role == bus.SubmitterRole && slices.Contains(s.Administrators, h.Name) {
			line += "  (an administrator)"
		}
		a.stdout.Linef("%s", line)
	}
	return nil
}

func newSetupAdd(a *app) *cobra.Command {
	var pools []string
	cmd := &cobra.Command{
		Use:     "add DIR host|submitter|reader|worker NAME...",
		Short:   "Make credentials, and tell the running servers",
		Example: "  billet setup add ./secure host gpu-3 gpu-4",
		Args:    cmdline.Takes("DIR, role or NAME", 3, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := setup.Open(args[0])
			if err != nil {
				return err
			}
			if len(pools) == 0 && cmd.Flags().Changed("pool") {
				pools = []string{a.pool}
			}
			added := holders(bus.Role(args[1]), args[2:])
			accounts, err := s.Add(added, pools)
			if err != nil {
				return err
			}
			// The servers may not be running yet, so a failed push is only a warning.
			if err := a.push(cmd.Context(), s, args[0], accounts); err != nil {
				a.printError(err)
			}
			return a.listCredentials(s, added)
		},
	}
	cmd.Flags().StringSliceVar(&pools, "pools", nil, "`names` of the pools that the credentials are for (default the set-up's)")
	return cmd
}

func newSetupRevoke(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke DIR host|submitter|reader|worker NAME...",
		Short:   "Withdraw credentials, and disconnect whoever uses them",
		Example: "  billet setup revoke ./secure submitter ann",
		Args:    cmdline.Takes("DIR, role or NAME", 3, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := setup.Open(args[0])
			if err != nil {
				return err
			}
			revoked := holders(bus.Role(args[1]), args[2:])
			accounts, err := s.Revoke(cmd.Context(), revoked)
			if err != nil {
				return err
			}
			if err := a.push(cmd.Context(), s, args[0], accounts); err != nil || a.json() {
				return err
			}
			for _, h := range revoked {
				a.stdout.Linef("the credentials of %s %s are revoked", h.Role, h.Name)
			}
			return nil
		},
	}
}

func newSetupPush(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "push DIR",
		Short:   "Tell the running servers of every account and revocation",
		Example: "  billet setup push ./secure",
		Args:    cmdline.Takes("DIR", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := setup.Open(args[0])
			if err != nil {
				return err
			}
			accounts, err := s.Accounts()
			if err != nil {
				return err
			}
			return a.push(cmd.Context(), s, args[0], accounts)
		},
	}
}

func (a *app) push(ctx context.Context, s *setup.Setup, dir string, accounts []string) error {
	if len(accounts) == 0 {
		return nil
	}
	confirmed, err := s.Push(ctx, a.access.Server, accounts)
	if err != nil {
		return fmt.Errorf("%w\nthe change is saved, but no running server has it; once one is up, run: %s",
			err, phrase.Command([]string{"billet", "setup", "push", dir}))
	}
	if confirmed < len(s.Servers) {
		a.notef("%d of %d servers have the change; the others get it from them when they are back", confirmed, len(s.Servers))
	}
	return nil
}
