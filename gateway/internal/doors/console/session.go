package console

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	cookieName    = rest.ConsoleCookie
	sessionLength = 8 * time.Hour
	maxSessions   = 1024
	maxFormBytes  = 16 << 10
)

// session keeps a token in memory under a random id. The cookie holds only the
// id, because a browser sends a cookie to every port of a host.
type session struct {
	token   string
	expires time.Time
	// formKey is in each form that changes something. Another site cannot read it, so it cannot make such a form.
	formKey string
}

// session returns the session behind a request's cookie, or the zero value.
func (c *console) session(r *http.Request) session {
	if cookie, err := r.Cookie(cookieName); err == nil {
		if found, ok := c.sessions.Get(cookie.Value); ok && c.Now().Before(found.expires) {
			return found
		}
	}
	return session{}
}

// replaceSession ends the request's session, and begins a new one unless token is empty.
func (c *console) replaceSession(e echo.Context, token string) {
	if old, err := e.Cookie(cookieName); err == nil {
		c.sessions.Remove(old.Value)
	}
	cookie := &http.Cookie{Name: cookieName, Path: root, HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: e.Scheme() == "https", MaxAge: -1}
	if token != "" {
		cookie.Value, cookie.MaxAge = rand.Text(), 0
		c.sessions.Add(cookie.Value, session{token: token, expires: c.Now().Add(sessionLength), formKey: rand.Text()})
	}
	e.SetCookie(cookie)
}

// authorize returns a token's principal, if its role may use the console.
func (c *console) authorize(r *http.Request, token string) (auth.Principal, error) {
	if token == "" {
		return auth.Principal{}, problem.New(http.StatusUnauthorized, "token_missing", "paste a token to sign in")
	}
	who, err := c.Authenticate(r, token)
	if err == nil && who.Role != auth.RoleAuthor && who.Role != auth.RoleAuditor && !approvals.MayAnswer(who) {
		return auth.Principal{}, problem.New(http.StatusForbidden, "role_forbidden", "the %s role does not open the console; use an auditor's, an author's, an approver's or an admin's token", who.Role)
	}
	return who, err
}

// signInURL leads back to the page afterwards. If the browser had a session, it says by a code why that has ended.
func signInURL(r *http.Request, refusal error) string {
	query := url.Values{"next": {r.URL.RequestURI()}}
	if _, err := r.Cookie(cookieName); err == nil {
		query.Set("ended", problem.From(refusal).Code)
	}
	return root + "/sign-in?" + query.Encode()
}

// whySignedOut has only fixed sentences, since anyone can make a link with a code.
func whySignedOut(code string) string {
	switch code {
	case "":
		return ""
	case "token_expired":
		return "Your session has ended, because its token has expired."
	case "token_revoked":
		return "Your session has ended, because its token was revoked."
	case client.CodeSuspended:
		return "Your session has ended, because your principal is suspended."
	case "token_missing":
		return "Your session has ended. One lasts 8 hours, or until the gateway restarts."
	}
	return "Your session has ended, because its token is no longer accepted."
}

func (c *console) signInForm(e echo.Context, status int, next, refusal string) error {
	return c.render(e, status, page{Template: "sign-in", Title: "Sign in", Data: struct{ Next, Refusal string }{next, refusal}})
}

func (c *console) signIn(e echo.Context) error {
	r := e.Request()
	r.Body = http.MaxBytesReader(e.Response(), r.Body, maxFormBytes)
	token, next := strings.TrimSpace(r.PostFormValue("token")), r.PostFormValue("next")
	if _, err := c.authorize(r, token); err != nil {
		p := problem.From(err)
		return c.signInForm(e, p.Status, next, p.Detail)
	}
	c.replaceSession(e, token)
	return e.Redirect(http.StatusSeeOther, localRedirect(next))
}

func (c *console) signOut(e echo.Context) error {
	c.replaceSession(e, "")
	return e.Redirect(http.StatusSeeOther, root+"/sign-in")
}

// localRedirect returns the path and query of next if that is a page of the console, and else the overview.
func localRedirect(next string) string {
	target, err := url.Parse(next)
	if err != nil || !strings.HasPrefix(path.Clean(target.Path), root+"/") || strings.Contains(target.Path, `\`) {
		return root
	}
	return (&url.URL{Path: path.Clean(target.Path), RawQuery: target.Query().Encode()}).String()
}
