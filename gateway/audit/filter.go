package audit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// The sizes of a page.
const (
	DefaultLimit = 50
	MaxLimit     = 1000
)

// Filter selects records. Every field that is set must match exactly.
type Filter struct {
	// Since is inclusive and Until exclusive.
	Since, Until time.Time
	Kind         string
	// Principal also matches [Leaf.Subject].
	Principal string
	Door      string
	Action    string
	Verdict   string
	// Rule matches a rule that denied or warned, and Exception one that was used.
	Rule      string
	Exception string
	// Approval matches each step of an approval: the decisions that asked, the answer and the decision that used it.
	Approval string
	// Image and Policy are digests.
	Image  string
	Policy string
	Parent string
	// Status matches outcomes and refusals. With Kind set to [KindDecision] it
	// matches the decisions that had such an outcome, in the order of their outcomes.
	Status string
	// ID matches one record. In evidence it brings all that belongs to that record, such as a sandbox's execs.
	ID string
	// Tags match the decisions and refusals that have them all, and were not erased.
	Tags Tags
	// Contains matches the decisions whose command, code, files, input or output have this text.
	Contains string
	// SkipWarm leaves out the warm starts that were allowed.
	SkipWarm bool

	// Summaries gives a page's records their [Record.Summary]. It is recorded, as any read of payloads is.
	Summaries bool
	// CheckpointSizes are those of earlier checkpoints with which evidence for a selection is to be compared.
	CheckpointSizes []int64
	// Oldest lists from the start of the log. The default is newest first.
	Oldest bool
	// Cursor is the Next or the Follow of an earlier page.
	Cursor string
	// Limit is [DefaultLimit] when 0, and at most [MaxLimit].
	Limit int
}

// Page is one page of records, without their payloads.
type Page struct {
	Records []Record `json:"records"`
	// Next continues the list. It is empty on the last page.
	Next string `json:"next,omitempty"`
	// Follow, as the cursor of a filter with Oldest set, lists what comes after this page's newest record.
	Follow string `json:"follow"`
	// Searched is how many of the log's Size records a search for [Filter.Contains] has passed. A search
	// answers within seconds, so a page may have no records and still have a Next.
	Searched int64 `json:"searched,omitempty"`
	Size     int64 `json:"size,omitempty"`
	// SummariesWithheld says that the log cannot record a read now, so the page has no summaries.
	SummariesWithheld bool `json:"summaries_withheld,omitempty"`
}

// ErrBadFilter is wrapped by every error about a filter.
var ErrBadFilter = errors.New("bad filter")

// FilterError is an [ErrBadFilter] about one of the names in a query.
type FilterError struct {
	// Problem completes a sentence that begins with Name.
	Name, Problem string
}

func (e *FilterError) Error() string {
	return fmt.Sprintf("%v: %.32q %s", ErrBadFilter, e.Name, e.Problem)
}

func (e *FilterError) Unwrap() error { return ErrBadFilter }

const maxValueLength = 512

func (f *Filter) text() map[string]*string {
	return map[string]*string{
		"kind": &f.Kind, "principal": &f.Principal, "door": &f.Door, "action": &f.Action, "verdict": &f.Verdict,
		"rule": &f.Rule, "exception": &f.Exception, "image": &f.Image, "policy": &f.Policy, "parent": &f.Parent,
		"approval": &f.Approval, "status": &f.Status, "id": &f.ID, "contains": &f.Contains, "cursor": &f.Cursor,
	}
}

func (f *Filter) switches() map[string]*bool {
	return map[string]*bool{"summaries": &f.Summaries, "skip_warm": &f.SkipWarm}
}

// Query returns the filter as [ParseFilter] reads it.
func (f Filter) Query() url.Values {
	query := url.Values{}
	for name, value := range f.text() {
		if *value != "" {
			query.Set(name, *value)
		}
	}
	for name, t := range map[string]time.Time{"since": f.Since, "until": f.Until} {
		if !t.IsZero() {
			query.Set(name, t.UTC().Format(time.RFC3339Nano))
		}
	}
	for _, pair := range f.Tags.Pairs() {
		query.Add("tag", pair)
	}
	for _, size := range f.CheckpointSizes {
		query.Add("checkpoint_size", strconv.FormatInt(size, 10))
	}
	for name, set := range f.switches() {
		if *set {
			query.Set(name, "true")
		}
	}
	if f.Oldest {
		query.Set("order", "oldest")
	}
	if f.Limit != 0 {
		query.Set("limit", strconv.Itoa(f.Limit))
	}
	return query
}

// ParseFilter reads a filter from a URL's query. The names are the fields' in
// lower case, with "order" for Oldest and a "tag" for each of Tags. An empty value is no filter, and a name or
// value that could never match is a [*FilterError], so that a typo is not mistaken for "nothing ran".
func ParseFilter(query url.Values, now time.Time) (f Filter, err error) {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if len(query[name]) > 1 && name != "tag" && name != "checkpoint_size" {
			return Filter{}, &FilterError{name, "is given more than once"}
		}
		for _, value := range query[name] {
			if name != "contains" {
				value = strings.TrimSpace(value)
			}
			if err := f.set(name, value, now); err != nil {
				return Filter{}, &FilterError{name, err.Error()}
			}
		}
	}
	if !f.Since.IsZero() && !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return Filter{}, &FilterError{"since", "must be before the end of the period"}
	}
	if f.Contains != "" {
		if f.Kind = cmp.Or(f.Kind, KindDecision); f.Kind != KindDecision {
			return Filter{}, &FilterError{"contains", "finds decisions, and no other kind of record"}
		}
	}
	if len(f.Tags) > 0 && f.Kind != "" && f.Kind != KindDecision && f.Kind != KindRefusal && f.Kind != KindValidation {
		return Filter{}, &FilterError{"tag", "finds decisions, refusals and validations, and no other kind of record"}
	}
	// An outcome has no verdict and no tags, so a status beside one means a decision's outcome.
	if f.Kind == "" && f.Status != "" && (f.Verdict+f.Rule+f.Exception+f.Policy != "" || len(f.Tags) > 0) {
		f.Kind = KindDecision
	}
	return f, nil
}

func (f *Filter) set(name, value string, now time.Time) (err error) {
	field, isText := f.text()[name]
	switch {
	case !isText && !slices.Contains([]string{"since", "until", "tag", "skip_warm", "summaries", "checkpoint_size", "order", "limit"}, name):
		return fmt.Errorf("is not one of %s, since, until, tag, skip_warm, summaries, checkpoint_size, order, limit", strings.Join(slices.Sorted(maps.Keys(f.text())), ", "))
	case value == "":
		return nil
	case !utf8.ValidString(value) || utf8.RuneCountInString(value) > maxValueLength:
		return fmt.Errorf("must be text of at most %d characters", maxValueLength)
	}
	switch name {
	case "since":
		f.Since, err = parseTime(value, now)
	case "until":
		f.Until, err = parseTime(value, now)
	case "tag":
		if f.Tags, err = ParseTags(append(f.Tags.Pairs(), value)); err != nil {
			err = fmt.Errorf("is not valid: %w", err)
		}
	case "checkpoint_size":
		size, malformed := strconv.ParseUint(value, 10, 60)
		if f.CheckpointSizes = append(f.CheckpointSizes, int64(size)); malformed != nil || len(f.CheckpointSizes) > maxCosigned {
			err = fmt.Errorf("must be a number of records, and given at most %d times", maxCosigned)
		}
	case "summaries", "skip_warm":
		value, err = oneOf(value, "true", "false")
		*f.switches()[name] = value == "true"
	case "order":
		value, err = oneOf(value, "newest", "oldest")
		f.Oldest = value == "oldest"
	case "limit":
		if f.Limit, err = strconv.Atoi(value); err != nil || f.Limit < 1 || f.Limit > MaxLimit {
			err = fmt.Errorf("must be a number from 1 to %d", MaxLimit)
		}
	case "verdict":
		f.Verdict, err = oneOf(value, VerdictAllow, VerdictDeny)
	case "kind":
		f.Kind, err = oneOf(value, KindDecision, KindOutcome, KindChunk, KindPredicate, KindRefusal, KindShadow, KindApproval, KindDisk, KindPolicy, KindTrust,
			KindConfig, KindToken, KindSuspension, KindSandbox, KindKey, KindContract, KindValidation, KindAccess, KindErasure)
	case "image", "policy":
		*field, err = parseDigest(value)
	case "door", "action", "status":
		*field = strings.ToLower(value)
	default:
		*field = value
	}
	return err
}

func oneOf(value string, allowed ...string) (string, error) {
	if value = strings.ToLower(value); !slices.Contains(allowed, value) {
		return "", fmt.Errorf("must be one of %s", strings.Join(allowed, ", "))
	}
	return value, nil
}

func parseDigest(value string) (string, error) {
	match := regexp.MustCompile(`^(?:(?:.*@)?sha256:)?([0-9a-f]+)$`).FindStringSubmatch(strings.ToLower(value))
	if match == nil || len(match[1]) != 64 {
		return "", errors.New("must be a whole digest: sha256: and 64 hex digits")
	}
	return "sha256:" + match[1], nil
}

// parseTime reads a time, in UTC unless it has an offset, or a duration before now.
func parseTime(value string, now time.Time) (time.Time, error) {
	moment := strings.Replace(strings.ToUpper(value), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, moment); err == nil && t.Unix() >= 0 && t.UTC().Year() <= 9999 {
			return t.UTC(), nil
		}
	}
	value = strings.ToLower(value)
	today := now.UTC().Truncate(24 * time.Hour)
	if t, named := map[string]time.Time{"now": now.UTC(), "today": today, "yesterday": today.AddDate(0, 0, -1)}[value]; named {
		return t, nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(value, "d"), 10, 14); err == nil && strings.HasSuffix(value, "d") {
		value = strconv.FormatUint(24*days, 10) + "h"
	}
	if ago, err := time.ParseDuration(value); err == nil && ago >= 0 && now.Add(-ago).Year() >= 1970 {
		return now.Add(-ago).UTC(), nil
	}
	return time.Time{}, errors.New("must be a time such as 2027-01-31T14:00:00Z, a date, now, today, yesterday, or a span before now such as 90m or 7d")
}

// Selects reports whether any field narrows the records, as against ordering or paging them.
func (f Filter) Selects() bool {
	f.Summaries, f.CheckpointSizes, f.Oldest, f.Limit = false, nil, false, 0
	return len(f.Query()) > 0
}
