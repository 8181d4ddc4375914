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
            - {pkg: github.com/billet-sched/billet/internal/agent/driver, desc: "importing the client must not link the agent"}
            - {pkg: github.com/billet-sched/billet/internal/agent/output, desc: "importing the client must not link the agent"}
            - {pkg: github.com/billet-sched/billet/internal/agent/workdir, desc: "importing the client must not link the agent"}

        # Imports point down, in the order of the map in docs/architecture.md.

        # Only the programs wire the parts together.
        below-programs:
          list-mode: lax
          files: ["**/internal/{agent,files,placement,platform,protocol,scheduler,setup,telemetry,text}/**", "**/pkg/**", "!$test"]
          deny:
            - {pkg: github.com/billet-sched/billet/internal/bench, desc: "only a program may import this"}
            - {pkg: github.com/billet-sched/billet/internal/cli, desc: "only a program may import this"}
            - {pkg: github.com/billet-sched/billet/internal/daemon, desc: "only a program may import this"}
            - {pkg: github.com/billet-sched/billet/internal/dashboard, desc: "only a program may import this"}
        # The scheduler and the agent meet only in package protocol.
        below-scheduler:
          list-mode: lax
          files: ["**/internal/{agent,files,placement,platform,protocol,telemetry,text}/**", "**/pkg/**", "!$test"]
          deny:
            - {pkg: github.com/billet-sched/billet/internal/scheduler, desc: "talk to the scheduler through package protocol"}
        # A program that joins a pool shares the reconciler, so pkg/client is not listed.
        below-agent:
          list-mode: lax
          files: ["**/internal/{files,placement,platform,protocol,scheduler,telemetry,text}/**", "!$test"]
          deny:
            - {pkg: github.com/billet-sched/billet/internal/agent, desc: "talk to agents through package protocol"}
        # Helpers know nothing of scheduling.
        helpers:
          list-mode: lax
          files: ["**/internal/{platform,text}/**", "!$test"]
          deny:
            - {pkg: github.com/billet-sched/billet/internal/placement, desc: "a helper must not depend on its users"}
            - {pkg: github.com/billet-sched/billet/internal/protocol, desc: "a helper must not depend on its users"}
        # What followers replay cannot depend on what only the writer knows.
        replicated:
          list-mode: lax
          files: ["**/internal/scheduler/core/{change,snapshot,state}/**", "!$test"]
          deny:
            - {pkg: github.com/billet-sched/billet/internal/scheduler/core/writer, desc: "replicated state must not read the writer's"}
        # The stored formats know nothing of the state.
        formats:
          list-mode: lax
          files: ["**/internal/scheduler/core/{change,snapshot}/**", "!$test"]
          deny:
            - {pkg: github.com/billet-sched/billet/internal/scheduler/core/state, desc: "a stored format must not follow the state"}
        # The supervisor knows a driver only by its interface. main.go chooses one.
        supervisor:
          list-mode: lax
          files: ["**/internal/agent/supervisor/**", "!**/supervisor/main.go", "!$test"]
          deny:
            - {pkg: github.com/billet-sched/billet/internal/agent/driver/process, desc: "use package driver"}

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
