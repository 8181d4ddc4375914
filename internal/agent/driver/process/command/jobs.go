package command

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// job is a part of a script that runs in a shell process of its own.
type job struct {
	role Role
	// sleeps has the arguments of its sleep commands, with "" for one that only the shell can expand.
	sleeps []string
}

// shellRole gives a subshell the most cautious role among the jobs that it could be. Every subshell
// has its script's command line, so only the sleep that it runs can tell one job from another.
func (p Process) shellRole() Role {
	text, inline := scriptArgument(p.Args[1:])
	if !inline {
		text = p.readScript(text)
	}
	s := parseShell(text)
	if !p.Forked {
		return s.job(s.Stmts...).role
	}
	var roles []Role
	for _, j := range s.backgroundJobs(p.Env) {
		if p.Sleep == "" || slices.Contains(j.sleeps, p.Sleep) || slices.Contains(j.sleeps, "") {
			roles = append(roles, j.role)
		}
	}
	if len(roles) == 0 {
		return Work
	}
	return slices.Min(roles)
}

// backgroundJobs lists the jobs that can outlive the script.
func (s shellScript) backgroundJobs(env []string) (jobs []job) {
	var started []*syntax.Stmt
	hasHiddenText := false
	for node := range syntax.Preorder(s.File) {
		switch node := node.(type) {
		case *syntax.Stmt:
			if node.Background {
				started = append(started, pipelineOf(node)...)
			}
		case *syntax.ProcSubst:
			jobs = append(jobs, s.job(node.Stmts...))
		case *syntax.CoprocClause:
			started = append(started, node.Stmt)
		case *syntax.CallExpr:
			hasHiddenText = hasHiddenText || isOneOf(node, ".", "source", "eval")
		}
	}
	if hasHiddenText {
		jobs = append(jobs, job{role: Work})
	}
	mayCallAny := false
	// A simple command that runs a program is no job, since the program replaces its subshell.
	for _, stmt := range started {
		switch call, simple := stmt.Cmd.(*syntax.CallExpr); {
		case !simple, s.functions[nameOf(call)] != nil, len(s.calls([]*syntax.Stmt{stmt})) > 1:
			jobs = append(jobs, s.job(&syntax.Stmt{Cmd: stmt.Cmd}))
		case nameOf(call) == "":
			mayCallAny = true
		case hasHiddenText && !isProgram(call, env):
			// It may be a function from another file.
			jobs = append(jobs, job{role: Work, sleeps: []string{""}})
		}
	}
	if mayCallAny {
		for _, body := range s.functions {
			jobs = append(jobs, s.job(body))
		}
	}
	return jobs
}

func isProgram(call *syntax.CallExpr, env []string) bool {
	name := argument(call, 0)
	_, err := lookPath(name, env, "/", false)
	return err == nil || name != nameOf(call)
}

var (
	// watchdogCommands may follow a watchdog's first sleep.
	watchdogCommands = []string{":", "[", "date", "echo", "exit", "kill", "pkill", "printf", "ps", "sleep", "test", "true"}
	// reportCommands may stand beside the monitorPrograms in a loop that only reports on the host.
	reportCommands = []string{":", "cut", "date", "echo", "false", "grep", "head", "kill", "printf", "sleep", "tail", "tee", "true"}
)

func (s shellScript) job(stmts ...*syntax.Stmt) (j job) {
	var names []string
	for _, call := range s.calls(stmts) {
		names = append(names, nameOf(call))
		if isOneOf(call, "sleep") {
			j.sleeps = append(j.sleeps, argument(call, 1))
		}
	}
	others := slices.DeleteFunc(slices.Clone(names), IsMonitor)
	kills := slices.Contains(names, "kill") || slices.Contains(names, "pkill")
	switch endless := s.endsInEndlessLoop(stmts); {
	case endless && len(others) < len(names) && allIn(others, reportCommands):
		j.role = Monitor
	case endless, kills && names[0] == "sleep" && allIn(names, watchdogCommands):
		j.role = Sidecar
	}
	return j
}

func allIn(names, list []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(list, name) })
}

// endsInEndlessLoop reports whether the last thing that some statements do is a loop with no way out.
func (s shellScript) endsInEndlessLoop(stmts []*syntax.Stmt) bool {
	entered := map[string]bool{}
	for len(stmts) > 0 && !stmts[len(stmts)-1].Background {
		switch last := stmts[len(stmts)-1].Cmd.(type) {
		case *syntax.WhileClause:
			return alwaysRepeats(last) && !s.hasWayOut(last.Do)
		case *syntax.ForClause:
			loop, cStyle := last.Loop.(*syntax.CStyleLoop)
			return cStyle && loop.Cond == nil && !s.hasWayOut(last.Do)
		case *syntax.Subshell:
			stmts = last.Stmts
		case *syntax.Block:
			stmts = last.Stmts
		case *syntax.BinaryCmd:
			stmts = []*syntax.Stmt{last.X}
			if last.Op == syntax.AndStmt {
				stmts[0] = last.Y
			}
		case *syntax.CallExpr:
			switch name := nameOf(last); {
			case name == "exit":
				stmts = stmts[:len(stmts)-1]
			case s.functions[name] != nil && !entered[name]:
				entered[name] = true
				stmts = []*syntax.Stmt{s.functions[name]}
			default:
				return false
			}
		default:
			return false
		}
	}
	return false
}

// alwaysRepeats counts "while kill -0 PID" and the like too, since that loop only keeps another process company.
func alwaysRepeats(loop *syntax.WhileClause) bool {
	if len(loop.Cond) == 0 {
		return false
	}
	condition := loop.Cond[len(loop.Cond)-1]
	call, simple := condition.Cmd.(*syntax.CallExpr)
	switch {
	case loop.Until != condition.Negated:
		return simple && isOneOf(call, "false")
	case checksProcess(condition):
		return true
	case !simple:
		return false
	case isOneOf(call, "["):
		return argument(call, 1) != "" && argument(call, 2) == "]"
	}
	return isOneOf(call, "true", ":", "sleep")
}

// checksProcess reports whether a command, leaving aside a "!", succeeds for as long as some process lives.
func checksProcess(stmt *syntax.Stmt) bool {
	call, simple := stmt.Cmd.(*syntax.CallExpr)
	switch {
	case !simple:
		return false
	case isOneOf(call, "kill"):
		return argument(call, 1) == "-0"
	case isOneOf(call, "ps"):
		return argument(call, 1) == "-p"
	case isOneOf(call, "[", "test") && len(call.Args) > 2 && len(call.Args) < 5:
		var path strings.Builder
		_ = syntax.NewPrinter().Print(&path, call.Args[2]) // A word prints without fail.
		return slices.Contains([]string{"-d", "-e"}, argument(call, 1)) && processDir.MatchString(path.String())
	}
	return false
}

var processDir = regexp.MustCompile(`^"?/proc/"?\$[^/]*$`)

// hasWayOut reports whether a loop's body can end the loop, other than by "kill -0 PID || exit" or the like.
func (s shellScript) hasWayOut(body []*syntax.Stmt) bool {
	body = slices.DeleteFunc(slices.Clone(body), leavesWithProcess)
	for _, stmt := range body {
		for node := range syntax.Preorder(stmt) {
			// Only the loop's own return ends it. One in a function that it calls does not.
			if call, ok := node.(*syntax.CallExpr); ok && isOneOf(call, "return") {
				return true
			}
		}
	}
	return slices.ContainsFunc(s.calls(body), func(call *syntax.CallExpr) bool {
		return isOneOf(call, "break", "exec", "exit")
	})
}

// leavesWithProcess reports whether a statement does nothing but end a loop once some process has gone.
func leavesWithProcess(stmt *syntax.Stmt) bool {
	or, ok := stmt.Cmd.(*syntax.BinaryCmd)
	if !ok || or.Op != syntax.OrStmt || or.X.Negated || !checksProcess(or.X) {
		return false
	}
	call, simple := or.Y.Cmd.(*syntax.CallExpr)
	return simple && isOneOf(call, "break", "exit", "return")
}
