package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/billet-sched/billet/internal/text/textfile"
)

// Purpose says what a document is read for, which decides what it must and may hold.
type Purpose int

const (
	// ForSubmit wants at least one task or service, a command in each task, and no
	// hosts, current or settings.
	ForSubmit Purpose = iota
	// ForPlan allows those three, and tasks without a command.
	ForPlan
)

// maxDocuments is how many documents one message may hold. Each refusal becomes
// an event, so a few bytes must not be able to ask for millions.
const maxDocuments = 10_000

// maxMessageTasks bounds the tasks and services that a message's documents list together.
const maxMessageTasks = 2 * maxTasks

// MaxFileBytes is the size of the largest document or settings file.
const MaxFileBytes = 128 << 20

// ReadDocument reads and validates a YAML or JSON file. The name labels the
// faults, and one that ends in .json rules out YAML. The error is a Faults.
func ReadDocument(name string, data []byte, p Purpose) (Document, error) {
	b := &builder{limit: maxValues}
	if p == ForPlan {
		b.limit = planValues(data)
	}
	if err := parseFile(b, name, data); err != nil {
		return Document{}, inFile(name, err)
	}
	if len(b.nodes) == 0 {
		return Document{}, inFile(name, unreadable(position{}, `the document is empty: list its work under "tasks:" or "services:"`))
	}
	read := decode(b.nodes, p, maxFaults, internTable{})
	if read.Err != nil {
		return Document{}, inFile(name, read.Err)
	}
	return read.Document, nil
}

// ReadSettings reads and validates a YAML or JSON file whose top level is the
// settings. An empty file means every default. The name is as for ReadDocument,
// and the error is a Faults.
func ReadSettings(name string, data []byte) (Settings, error) {
	b := &builder{limit: maxValues}
	if err := parseFile(b, name, data); err != nil {
		return Settings{}, inFile(name, err)
	}
	if len(b.nodes) == 0 || b.nodes[0].kind == kindNull {
		return Settings{}, nil
	}
	d := &decoder{report: newReport(maxFaults)}
	var s Settings
	settingsFields.read(d, b.nodes, valueAt(&s))
	if !d.full() {
		v := d.validator(b.nodes)
		v.settings(&s)
		v.runnableQueues(s.Queues)
	}
	if err := d.err(); err != nil {
		return Settings{}, inFile(name, err)
	}
	return s, nil
}

// parseFile adds nothing to b for a file that holds no value.
func parseFile(b *builder, name string, data []byte) error {
	if len(data) > MaxFileBytes {
		return unreadable(position{}, fmt.Sprintf("the file is larger than %d MiB: split the work into several", MaxFileBytes>>20))
	}
	data, err := asUTF8(data)
	if err != nil {
		return err
	}
	err = parseText(b, name, data)
	if faults, _ := errors.AsType[Faults](err); len(faults) > 0 {
		if line := textfile.FindFence(data, faults[0].Line); line > 0 {
			return unreadable(position{int32(line), 1}, textfile.FenceFault)
		}
	}
	return err
}

// asUTF8 drops a byte-order mark, and converts UTF-16 that has one, as Windows PowerShell's > writes it.
func asUTF8(data []byte) ([]byte, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, unreadable(position{}, err.Error())
	}
	return text, nil
}

func parseText(b *builder, name string, data []byte) error {
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return nil
	case strings.HasSuffix(strings.ToLower(name), ".json"), json.Valid(data):
		// YAML parsers are slow on large JSON, and refuse some of its escapes.
		return parseJSON(b, data)
	}
	return parseYAML(b, data)
}

// inFile labels the faults in err with a file's name.
func inFile(name string, err error) error {
	faults, _ := errors.AsType[Faults](err)
	for i := range faults[:min(len(faults), maxFaults)] {
		faults[i].File = name
	}
	return err
}

// Decoded is one document of a message.
type Decoded struct {
	// Document holds only its Traceparent when Err is set.
	Document Document
	// Err is nil or a Faults.
	Err error
}

// ReadMessage reads a submission, which is one document or an array of them,
// and validates each ForSubmit. The error, a Faults, is for a message in which
// no document can be told apart.
//
// The result holds nothing of data. Its tasks and services may share their
// commands and resources, so those must be copied before they are changed.
func ReadMessage(data []byte, enc Encoding) ([]Decoded, error) {
	b := builders.Get().(*builder)
	defer b.release()
	b.limit = messageValues(data)
	var err error
	switch enc {
	case JSON:
		data, err = asUTF8(data)
		if err == nil {
			err = parseJSON(b, data)
		}
	case MessagePack:
		err = parseMsgpack(b, data)
	default:
		err = unreadable(position{}, checkChoice("encoding", enc, []Encoding{JSON, MessagePack}).Error())
	}
	if err != nil {
		return nil, err
	}
	root := b.nodes
	shared := newInternTable(root)
	if root[0].kind == kindMap {
		return []Decoded{decode(root, ForSubmit, maxFaults, shared)}, nil
	}
	return decodeAll(root, shared)
}

// decodeAll reads a message that is an array of documents.
func decodeAll(root tree, shared internTable) ([]Decoded, error) {
	n := root.count()
	switch at := root[0].position; {
	case n == 0:
		return nil, unreadable(at, `the message holds no document: send {"tasks": [...]}, or an array of those`)
	case n > maxDocuments:
		return nil, unreadable(at, fmt.Sprintf("the message holds %d documents: send at most %d at once", n, maxDocuments))
	}
	if listed := listedWork(root); listed > maxMessageTasks {
		return nil, unreadable(root[0].position,
			fmt.Sprintf("the message lists %d tasks and services: send at most %d at once", listed, maxMessageTasks))
	}
	documents := make([]Decoded, n)
	found := 0
	limit := maxFaults
	for i, item := range root.children() {
		documents[i] = decode(item, ForSubmit, limit, shared)
		faults, _ := errors.AsType[Faults](documents[i].Err)
		found += len(faults)
		if found >= maxMessageFaults {
			limit = 1
		}
	}
	return documents, nil
}

// listedWork counts the items of the lists at the top of each document.
func listedWork(documents tree) (n int) {
	for _, doc := range documents.children() {
		for _, value := range doc.children() {
			if doc[0].kind == kindMap && value[0].kind == kindList {
				n += value.count()
			}
		}
	}
	return n
}

// decode reports at most limit faults.
func decode(root tree, p Purpose, limit int, shared internTable) Decoded {
	d := &decoder{report: newReport(limit), purpose: p, interned: shared}
	var doc Document
	if root[0].kind == kindMap {
		documentFields.read(d, root, valueAt(&doc))
	} else {
		d.fail(root, `expected a map with the work under "tasks" or "services", found %s`, root.describe())
	}
	// A full report stops the decoder early, and the validator would call the unread fields missing.
	if !d.full() {
		d.validator(root).document(&doc, p)
	}
	if err := d.err(); err != nil {
		return Decoded{Document: Document{Traceparent: doc.Traceparent}, Err: err}
	}
	return Decoded{Document: doc}
}

// validator starts the second pass over what d has read from root.
func (d *decoder) validator(root tree) *validator {
	d.room = d.limit
	return &validator{report: &d.report, source: root, undecoded: d.undecoded}
}
