package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/billet-sched/billet/internal/text/imagespec"
)

// maxQuote bounds what an error repeats of a registry's words.
const maxQuote = 300

// Away is a failure that may pass, such as a refused connection, a stalled download or a limit on requests.
type Away struct {
	Reason string
	// RetryAfter is zero unless the registry has said how long to wait.
	RetryAfter time.Duration
}

func (a *Away) Error() string { return a.Reason }

// refusal is a failure to connect that waiting will not mend.
type refusal string

func (r refusal) Error() string { return string(r) }

var errPlainHTTP = errors.New("the registry uses plain HTTP, and the agent's --insecure-registry does not list it")

// explain returns an Away, the context's error, or else plain words that hold no secret and no URL.
// A greeting may have failed in two ways, with TLS and without, so the order here picks the more telling.
func (r *Repository) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		return errors.New(r.guard.clean(refused.Error()))
	}
	if away, ok := errors.AsType[*Away](err); ok {
		return away
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		return errors.New("the registry answers " + r.guard.clean(answerText(answer)) + r.loginHint(answer.StatusCode))
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	// Further lines quote a token server's answer.
	line, _, _ := strings.Cut(err.Error(), "\n")
	return errors.New(r.guard.clean(line))
}

func (r *Repository) loginHint(status int) string {
	switch {
	case status != http.StatusUnauthorized && status != http.StatusForbidden:
		return ""
	case r.ownLogin != nil:
		return " (to the login in " + imagespec.LoginVariable + ")"
	case r.usesHostLogin.Load():
		return " (to the host's login; to use your own, send it with --with-registry-auth)"
	}
	return " (if the image is private, send your login with --with-registry-auth)"
}

// answerText quotes only a registry's own form of error. Any other body may come from a server that is no registry.
func answerText(answer *transport.Error) string {
	if len(answer.Errors) > 0 {
		return fmt.Sprintf("%s: %s", answer.Errors[0].Code, answer.Errors[0].Message)
	}
	status := statusText(answer.StatusCode)
	// Docker Hub has a form of its own for a refused login. The library shows the body only in its message.
	_, body, _ := strings.Cut(answer.Error(), status+": ")
	var hub struct{ Details string }
	if answer.StatusCode == http.StatusUnauthorized && json.Unmarshal([]byte(body), &hub) == nil && hub.Details != "" {
		return status + ": " + hub.Details
	}
	return status
}

func statusText(status int) string { return fmt.Sprintf("%d %s", status, http.StatusText(status)) }

// clean makes a server's words fit to publish.
func (g *guard) clean(text string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, secret := range g.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	text = strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
	return fmt.Sprintf("%.*s", maxQuote, text)
}
