package contracts

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// dataset is the records that cases are drawn from. The zero value is none at all.
type dataset struct {
	records []record
	hash    string
}

// parseData reads a JSON array, an object around one, JSON lines, or a table with a header.
func parseData(fields []field, text []byte) (dataset, error) {
	data := dataset{hash: hash(text)}
	text = textfile.Decode(text)
	var err error
	switch start := bytes.TrimSpace(text); {
	case len(start) == 0:
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		err = errors.New("it is not UTF-8 text; save it as that")
	case start[0] == '[' || start[0] == '{':
		data.records, err = parseJSON(fields, text)
	default:
		data.records, err = parseTable(fields, text)
	}
	return data, err
}

func parseJSON(fields []field, text []byte) ([]record, error) {
	var records []record
	for decoder := jsontext.NewDecoder(bytes.NewReader(text)); ; {
		raw, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return nil, fmt.Errorf("line %d is not valid JSON: %s", lineAt(text, syntax.ByteOffset), shorten(fmt.Sprint(syntax.Err)))
		}
		value, err := decodeValue(raw) // After any other error raw is empty, which is not valid.
		if err != nil {
			return nil, fmt.Errorf("it is not valid JSON: %w", err)
		}
		items, listed := itemsOf(fields, value)
		for _, item := range items {
			made, err := newRecord(fields, item)
			if err != nil && listed {
				return nil, fmt.Errorf("record %d: %w", len(records)+1, err)
			} else if err != nil {
				return nil, fmt.Errorf("line %d: %w", lineAt(text, decoder.InputOffset()-int64(len(raw))), err)
			}
			records = append(records, made)
		}
	}
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n"))
}

// itemsOf returns the items of an array, or of the one array in an object that has none of the fields; else the value itself.
func itemsOf(fields []field, value any) (items []any, listed bool) {
	if list, ok := value.([]any); ok {
		return list, true
	}
	object, _ := value.(map[string]any)
	var lists [][]any
	for name, member := range object {
		if slices.ContainsFunc(fields, func(f field) bool { return normalizeName(f.name) == normalizeName(name) }) {
			return []any{value}, false
		}
		if list, ok := member.([]any); ok {
			lists = append(lists, list)
		}
	}
	if len(lists) == 1 {
		return lists[0], true
	}
	return []any{value}, false
}

// parseTable finds the separator by the header, which must name every field once.
func parseTable(fields []field, text []byte) ([]record, error) {
	for _, separator := range ",;\t" {
		table := csv.NewReader(bytes.NewReader(text))
		table.Comma, table.FieldsPerRecord, table.TrimLeadingSpace = separator, -1, separator != '\t'
		header, err := nextRow(table)
		lacking := func(f field) bool {
			return len(slices.DeleteFunc(slices.Clone(header), func(name string) bool { return normalizeName(name) != normalizeName(f.name) })) != 1
		}
		if err == nil && !slices.ContainsFunc(fields, lacking) {
			return parseRows(fields, header, table)
		}
	}
	return nil, fmt.Errorf("it is not a JSON array, JSON lines, or CSV whose first line names each of these once: %s", strings.Join(fieldNames(fields), ", "))
}

func parseRows(fields []field, header []string, table *csv.Reader) ([]record, error) {
	var records []record
	for {
		row, err := nextRow(table)
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, err
		}
		line, _ := table.FieldPos(0)
		if len(row) > len(header) && !isBlank(row[len(header):]) {
			return nil, fmt.Errorf("line %d has more cells than the header; put quotes around a cell that holds %q", line, table.Comma)
		}
		object := map[string]any{}
		for i := range min(len(row), len(header)) {
			object[header[i]] = strings.TrimSpace(row[i])
		}
		made, err := newRecord(fields, object)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		records = append(records, made)
	}
}

func nextRow(table *csv.Reader) ([]string, error) {
	for {
		if row, err := table.Read(); err != nil || !isBlank(row) {
			return row, err
		}
	}
}

func isBlank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

func fieldNames(fields []field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return names
}
