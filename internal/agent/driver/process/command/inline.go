package command

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// inertCommands neither run another program nor change what a file holds.
var inertCommands = []string{
	":", "cd", "chmod", "date", "echo", "hostname", "id", "ls", "mkdir", "nproc",
	"printf", "pwd", "set", "sleep", "true", "ulimit", "umask", "uname", "whoami",
}

// unknownDir stands for a directory that only the shell knows. No relative path is found in it.
const unknownDir = "/dev/null"

// inlineWalk follows the argument of "sh -c", through the commands that must have run if it exits with 0.
type inlineWalk struct {
	*finder
	script shellScript
	// Line has the shell's name, and its environment and directory at this point.
	Line
	// mayHaveExited means that no later command is sure to run.
	mayHaveExited bool
}

// list follows some statements. With mustSucceed, the script fails unless the last one succeeds.
func (w *inlineWalk) list(stmts []*syntax.Stmt, mustSucceed bool) {
	for i, stmt := range stmts {
		w.statement(stmt, mustSucceed && i == len(stmts)-1)
	}
}

func (w *inlineWalk) statement(stmt *syntax.Stmt, mustSucceed bool) {
	if w.mayHaveExited {
		return
	}
	mustSucceed = mustSucceed && !stmt.Negated && !stmt.Background
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		w.call(stmt, cmd)
	case *syntax.Block:
		w.list(cmd.Stmts, mustSucceed)
	case *syntax.Subshell:
		subshell := *w
		subshell.list(cmd.Stmts, mustSucceed)
	case *syntax.TimeClause:
		if cmd.Stmt != nil {
			w.statement(cmd.Stmt, mustSucceed)
		}
	case *syntax.ForClause:
		// A later command of the body may convert a script for the next round.
		w.late = true
		w.list(cmd.Do, false)
	case *syntax.BinaryCmd:
		w.binary(stmt, cmd, mustSucceed)
	case *syntax.FuncDecl:
	default:
		w.skip(stmt)
	}
	w.late = w.late || len(stmt.Redirs) > 0
}

func (w *inlineWalk) binary(stmt *syntax.Stmt, cmd *syntax.BinaryCmd, mustSucceed bool) {
	switch {
	case cmd.Op == syntax.AndStmt && (mustSucceed || w.isInert(cmd.X)):
		w.statement(cmd.X, mustSucceed)
		w.statement(cmd.Y, mustSucceed)
	case cmd.Op == syntax.OrStmt && isFailingExit(cmd.Y):
		w.statement(cmd.X, true)
	case cmd.Op == syntax.AndStmt, cmd.Op == syntax.OrStmt:
		w.statement(cmd.X, false)
		w.skip(cmd.Y)
	default:
		for _, part := range pipelineOf(stmt) {
			subshell := *w
			subshell.statement(part, false)
		}
	}
}

func isFailingExit(stmt *syntax.Stmt) bool {
	call, simple := stmt.Cmd.(*syntax.CallExpr)
	return simple && isOneOf(call, "exit") && argument(call, 1) != "0"
}

func (w *inlineWalk) call(stmt *syntax.Stmt, call *syntax.CallExpr) {
	w.notePath(stmt)
	w.late = w.late || len(w.script.calls([]*syntax.Stmt{stmt})) > 1
	c := w.Line
	c.Args = literalWords(call)
	if len(c.Args) > 0 && c.Args[0] == "exec" {
		c.Args = c.Args[1:]
	}
	switch {
	case len(c.Args) == 0, w.script.functions[c.Args[0]] != nil:
	case len(c.Args) == 2 && c.Args[0] == "cd" && c.Args[1] != "-" && !stmt.Background:
		w.Dir = inDir(w.Dir, c.Args[1])
		return
	case len(c.Args) > 1 && isOneOf(call, ".", "source"):
		w.add(script{name: c.Args[1], path: inDir(w.Dir, c.Args[1]), shell: w.Args[0]})
	default:
		w.command(c)
	}
	w.skip(stmt)
}

// skip notes what a statement may do to those that follow it.
func (w *inlineWalk) skip(stmt *syntax.Stmt) {
	w.notePath(stmt)
	w.late = w.late || !w.isInert(stmt)
	for _, call := range w.script.calls([]*syntax.Stmt{stmt}) {
		switch {
		case isOneOf(call, "cd", "pushd", "popd"):
			w.Dir = unknownDir
		case isOneOf(call, "exec") && len(call.Args) > 1, isOneOf(call, "exit") && slices.Contains([]string{"", "0"}, argument(call, 1)):
			w.mayHaveExited = true
		}
	}
}

// notePath stops looking for programs in the PATH once a statement has set it.
func (w *inlineWalk) notePath(stmt *syntax.Stmt) {
	for node := range syntax.Preorder(stmt) {
		if assign, ok := node.(*syntax.Assign); ok && assign.Name != nil && assign.Name.Value == "PATH" {
			w.Env = nil
		}
	}
}

// isInert reports whether a statement is expected to succeed, and changes no file.
func (w *inlineWalk) isInert(stmt *syntax.Stmt) bool {
	for node := range syntax.Preorder(stmt) {
		switch node := node.(type) {
		case *syntax.Stmt:
			if node.Negated || len(node.Redirs) > 0 {
				return false
			}
		case *syntax.CallExpr:
			if len(node.Args) > 0 && !isOneOf(node, inertCommands...) {
				return false
			}
		case *syntax.TestClause, *syntax.ArithmCmd, *syntax.LetClause:
			return false
		}
	}
	return true
}

// literalWords returns a command's words, up to the first that only the shell can expand.
func literalWords(call *syntax.CallExpr) (words []string) {
	for _, word := range call.Args {
		text, ok := unquote(word.Parts)
		if !ok || strings.HasPrefix(text, "~") {
			break
		}
		words = append(words, text)
	}
	return words
}

func unquote(parts []syntax.WordPart) (text string, ok bool) {
	for _, part := range parts {
		var piece string
		switch part := part.(type) {
		case *syntax.Lit:
			piece, ok = part.Value, !strings.Contains(part.Value, `\`)
		case *syntax.SglQuoted:
			piece, ok = part.Value, !part.Dollar
		case *syntax.DblQuoted:
			piece, ok = unquote(part.Parts)
		default:
			ok = false
		}
		if !ok {
			return "", false
		}
		text += piece
	}
	return text, true
}
