// Package mutation lets the simulator switch off one safeguard at a time, to show that it
// notices the loss of each. In a build without the tag "mutations", On is the constant false
// and the compiler removes what it guards.
package mutation

// Name says what goes wrong without a safeguard.
type Name string

// The mutations. Each is tested at one place in the source, and has a row in the simulator's table.
const (
	IgnoreLedgerFence    Name = "ignore-ledger-fence"
	ObeyStaleOrders      Name = "obey-stale-orders"
	AcceptDuplicates     Name = "accept-duplicates"
	SkipWaitForLostHost  Name = "skip-wait-for-lost-host"
	DiscardLateResults   Name = "discard-late-results"
	SkipRetryPause       Name = "skip-retry-pause"
	DropLastCopy         Name = "drop-last-copy"
	SkipLeaderPing       Name = "skip-leader-ping"
	IgnoreMissedWrites   Name = "ignore-missed-writes"
	TrustOutdatedReports Name = "trust-outdated-reports"
	IgnoreWipedDirectory Name = "ignore-wiped-directory"
)

// Variable is the environment variable that names the mutation which is on.
const Variable = "BILLET_MUTATION"
