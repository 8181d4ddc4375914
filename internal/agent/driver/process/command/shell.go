package command

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// shellScript is the parsed text of a script.
type shellScript struct {
	*syntax.File
	// functions has the body of each function that it declares.
	functions map[string]*syntax.Stmt
}

// parseShell returns an empty script for a text that it cannot parse.
func parseShell(text string) shellScript {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		file = &syntax.File{}
	}
	s := shellScript{File: file, functions: map[string]*syntax.Stmt{}}
	for node := range syntax.Preorder(file) {
		if function, ok := node.(*syntax.FuncDecl); ok && function.Name != nil {
			s.functions[function.Name.Value] = function.Body
		}
	}
	return s
}

// calls lists the simple commands in some statements, with a function's own in place of the first call to it.
func (s shellScript) calls(stmts []*syntax.Stmt) (calls []*syntax.CallExpr) {
	entered := map[string]bool{}
	var visit func(syntax.Node) bool
	visit = func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			if name := nameOf(call); s.functions[name] == nil {
				calls = append(calls, call)
			} else if !entered[name] {
				entered[name] = true
				syntax.Walk(s.functions[name], visit)
			}
		}
		_, declaration := node.(*syntax.FuncDecl)
		return !declaration
	}
	for _, stmt := range stmts {
		syntax.Walk(stmt, visit)
	}
	return calls
}

// pipelineOf returns the commands of a pipeline, or else the statement itself.
func pipelineOf(stmt *syntax.Stmt) []*syntax.Stmt {
	if pipe, ok := stmt.Cmd.(*syntax.BinaryCmd); ok && (pipe.Op == syntax.Pipe || pipe.Op == syntax.PipeAll) {
		return append(pipelineOf(pipe.X), pipelineOf(pipe.Y)...)
	}
	return []*syntax.Stmt{stmt}
}

// argument returns a command's word, or "" if that is missing, is quoted, or needs expanding.
func argument(call *syntax.CallExpr, i int) string {
	if i >= len(call.Args) {
		return ""
	}
	return call.Args[i].Lit()
}

// nameOf returns the name of a command, without its directory.
func nameOf(call *syntax.CallExpr) string {
	path := argument(call, 0)
	return path[strings.LastIndex(path, "/")+1:]
}

func isOneOf(call *syntax.CallExpr, names ...string) bool {
	return slices.Contains(names, nameOf(call))
}
