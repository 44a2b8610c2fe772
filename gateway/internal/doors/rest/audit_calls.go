package rest

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/export"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	plainTextMediaType = "text/plain; charset=utf-8"
	overviewBuckets    = 48
)

// auditCall is one request under /v1/audit.
type auditCall struct {
	echo.Context
	who  auth.Principal
	view access.View
	now  time.Time
}

func (c auditCall) ctx() context.Context { return c.Request().Context() }

// filtered parses the query, except for the named parameters, as the filter for handle. A part
// that cannot be decoded is an error, since skipping it would widen the response.
func filtered(handle func(auditCall, audit.Filter) error, others ...string) func(auditCall) error {
	return func(c auditCall) error {
		query, err := url.ParseQuery(c.Request().URL.RawQuery)
		if err != nil {
			return fmt.Errorf("%w: the query is not URL-encoded", audit.ErrBadFilter)
		}
		for _, name := range others {
			query.Del(name)
		}
		f, err := audit.ParseFilter(query, c.now)
		if err != nil {
			return err
		}
		return handle(c, f)
	}
}

func (c auditCall) reply(value any, err error) error {
	if err != nil {
		return err
	}
	return Reply(c, http.StatusOK, value)
}

func (c auditCall) raw(mediaType string, body []byte, err error) error {
	if err != nil {
		return err
	}
	return c.Blob(http.StatusOK, mediaType, body)
}

func (c auditCall) list(f audit.Filter) error { return c.reply(c.view.List(c.ctx(), f)) }

func (c auditCall) read() error {
	record, err := c.view.Read(c.ctx(), c.Param("id"))
	if err != nil {
		return err
	}
	c.Response().Header().Set("Content-Type", "application/json")
	return writeRecord(c.Response(), record)
}

func (c auditCall) streams() error {
	names, err := c.view.Streams(c.ctx(), c.Param("id"))
	return c.reply(client.Streams{Names: append([]string{}, names...)}, err)
}

func (c auditCall) payload() error { return SendPayload(c, c.view) }

func (c auditCall) state() error { return c.reply(c.view.State(c.ctx())) }

func (c auditCall) receipt() error {
	receipt, err := c.view.Prove(c.ctx(), c.Param("id"))
	return c.raw(plainTextMediaType, []byte(receipt.String()), err)
}

func (c auditCall) checkpoint() error {
	checkpoint, err := c.view.Checkpoint(c.ctx())
	return c.raw(plainTextMediaType, checkpoint.Note, err)
}

func (c auditCall) revision() error {
	digest, _ := url.PathUnescape(c.Param("digest")) // what cannot be unescaped is not found
	revision, err := c.view.Revision(c.ctx(), digest)
	return c.raw(bytesMediaType, revision, err)
}

func (c auditCall) erase() error {
	var body client.EraseRequest
	if _, err := readJSON(c, &body); err != nil {
		return err
	}
	return c.reply(c.view.Erase(c.ctx(), c.Param("id"), body.Reason))
}

func (c auditCall) overview(f audit.Filter) error {
	if len(f.Query()) != len(audit.Filter{Since: f.Since, Until: f.Until}.Query()) {
		return fmt.Errorf(`%w: an overview takes only "since" and "until"`, audit.ErrBadFilter)
	}
	until := cmp.Or(f.Until, c.now)
	return c.reply(c.view.Overview(c.ctx(), cmp.Or(f.Since, until.Add(-24*time.Hour)), until, overviewBuckets))
}

func (c auditCall) inputs(f audit.Filter) error {
	inputs, which := c.view.FullInputs, client.ContentScope(c.QueryParam("content"))
	if which != client.ContentNone && (c.QueryParam("predicates") != "digest" || which != client.ContentListed && which != client.ContentAll) {
		return fmt.Errorf(`%w: "content" must be listed or all, and goes with predicates=digest`, audit.ErrBadFilter)
	}
	switch c.QueryParam("predicates") {
	case "", "full":
	case "digest":
		inputs = func(ctx context.Context, f audit.Filter, fn func(audit.Record) error) error {
			return c.view.InputsWithContent(ctx, f, which, fn)
		}
	default:
		return fmt.Errorf(`%w: "predicates" must be full or digest`, audit.ErrBadFilter)
	}
	c.Response().Header().Set("Content-Type", export.LinesMediaType)
	out := bufio.NewWriterSize(c.Response(), 64<<10)
	if err := inputs(c.ctx(), f, func(record audit.Record) error { return writeRecord(out, record) }); err != nil {
		return err
	}
	return out.Flush()
}

func (c auditCall) replay(f audit.Filter) error {
	var body client.ReplayRequest
	if _, err := readJSON(c, &body); err != nil {
		if p := problem.From(err); p.Status == http.StatusRequestEntityTooLarge {
			return problem.New(p.Status, p.Code, "the candidate is larger than 1 MiB as JSON; an auditor can replay it")
		}
		return err
	}
	return c.reply(c.view.Replay(c.ctx(), f, body.Candidate))
}

func (c auditCall) export(f audit.Filter) error { return SendExport(c, c.view, f) }

// SendExport responds with the export, in the format that the query names, of the records that match.
func SendExport(c echo.Context, view access.View, f audit.Filter) error {
	job, err := export.Plan(c.QueryParam("format"), f)
	if err == nil {
		err = export.CheckQuery(job.Format, c.QueryParams())
	}
	if err != nil {
		return err
	}
	header := c.Response().Header()
	header.Set("Content-Type", job.MediaType)
	header.Set("Content-Disposition", `attachment; filename="sallyport-`+job.Format+job.Extension+`"`)
	if err = view.Export(c.Request().Context(), c.Response(), job.Format, f, nil); err != nil {
		header.Del("Content-Type")
		header.Del("Content-Disposition")
	}
	return err
}
