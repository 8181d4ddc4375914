version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - exhaustive
    - forbidigo

  settings:
    exhaustive:
      default-signifies-exhaustive: true

    depguard:
      rules:
        # These packages decide from their input alone, so that the writer, its
        # followers, a replay and a dry run all come to the same result.
        pure:
          list-mode: lax
          files:
            - "**/internal/agent/reconcile/**"
            - "**/internal/scheduler/core/**"
            - "**/internal/scheduler/ledger/**"
            - "**/internal/protocol/naming/**"
            - "**/internal/placement/**"
            - "**/internal/cli/plan/**"
            - "**/internal/text/spelling/**"
            - "**/internal/protocol/*.go"
            - "**/pkg/activity/**"
            - "**/pkg/api/**"
            - "**/pkg/selection/**"
            - "**/pkg/solver/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io, desc: "return effects, and let the caller send them"}
            - {pkg: github.com/billet-sched/billet/pkg/bus, desc: "return effects, and let the caller send them"}
            - {pkg: github.com/billet-sched/billet/pkg/client, desc: "return effects, and let the caller send them"}
            - {pkg: github.com/billet-sched/billet/internal/scheduler/streams, desc: "return effects, and let the caller send them"}
            - {pkg: github.com/billet-sched/billet/internal/protocol/transport, desc: "return effects, and let the caller send them"}
            - {pkg: net, desc: "a pure package does no I/O"}
            - {pkg: os, desc: "a pure package does no I/O"}
            - {pkg: syscall, desc: "a pure package does no I/O"}
            - {pkg: golang.org/x/sys, desc: "a pure package does no I/O"}
            - {pkg: log, desc: "return what happened, and let the caller log it"}
            - {pkg: github.com/rs/zerolog, desc: "return what happened, and let the caller log it"}
            - {pkg: go.opentelemetry.io, desc: "return what happened, and let the caller trace it"}
            - {pkg: github.com/billet-sched/billet/internal/telemetry, desc: "return what happened, and let the caller trace it"}
            - {pkg: github.com/billet-sched/billet/internal/telemetry/tracectx, desc: "carry a traceparent as a string"}
            - {pkg: github.com/billet-sched/billet/internal/platform/uptime, desc: "take the time as input"}
            - {pkg: crypto/rand, desc: "take a seed as input"}
        client:
          list-mode: lax
          files:
            - "**/pkg/client/**"
            # The client imports this package, though not its subpackages.
            - "**/pkg/bus/*.go"
            - "**/internal/protocol/transport/**"
            - "**/internal/agent/link/**"
            - "!$test"
          deny:
            - {pkg: github.com/nats-io/nats-server, desc: "importing the client must not link the server"}
            - {pkg: github.com/billet-sched/billet/pkg/bus/embedded, desc: "importing the client must not link the server"}
            - {pkg: github.com/billet-sched/billet/internal/agent/supervisor, desc: "importing the client must not link the agent"}
            - {pkg: github.com/billet-sched/billet/internal/agent/machine, desc: "importing the client must not link the agent"}

    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|After|AfterFunc|Sleep|Tick|NewTimer|NewTicker)$
          msg: take the time as input
        - pattern: ^context\.With(Timeout|Deadline)(Cause)?$
          msg: take the time as input
        # Methods of a seeded rand.Rand have another name, and pass.
        - pattern: ^rand\.(N|Int.*|Uint.*|Float.*|ExpFloat64|NormFloat64|Perm|Shuffle|Read|Seed)$
          msg: use a generator whose seed is input
        - pattern: ^maphash\.MakeSeed$
          msg: use a hash whose seed is input
        - pattern: ^(fmt\.Print(f|ln)?|print|println)$
          msg: return what happened, and let the caller log it

  exclusions:
    presets:
      - std-error-handling
    rules:
      # The same packages as under "pure" above.
      - linters: [forbidigo]
        path-except: ^(internal/(agent/reconcile/|cli/plan/|placement/|protocol/([^/]*$|naming/)|scheduler/(core|ledger)/|text/(phrase|spelling)/)|pkg/(activity|api|selection|solver)/)
      - linters: [forbidigo]
        path: _test\.go$

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/billet-sched/billet

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
