package observe

import (
	"context"
	"log/slog"
	"regexp"
	"strings"
)

// handler passes records to the user's handler in the background.
type handler struct {
	next slog.Handler
	logs *mailbox
}

// Enabled leaves the question to the background too, since the answer is the user's code.
func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	ctx, r = context.WithoutCancel(ctx), r.Clone()
	h.logs.post(func() {
		if !h.next.Enabled(ctx, r.Level) {
			return
		}
		clean := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
		for a := range r.Attrs {
			text := a.Value.String()
			if hidden := hidePasswords(text); hidden != text {
				a.Value = slog.StringValue(hidden)
			}
			clean.AddAttrs(a)
		}
		_ = h.next.Handle(ctx, clean) // as in slog itself
	})
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.next.WithAttrs(attrs), h.logs}
}

func (h handler) WithGroup(name string) slog.Handler { return handler{h.next.WithGroup(name), h.logs} }

var urlPassword = regexp.MustCompile(`(://[^\s:/]*:)\S+@`)

// hidePasswords masks the password of any URL in text. The stores keep theirs out of errors,
// but a lock may be named after a URL, and a handler's error may quote one.
func hidePasswords(text string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	return urlPassword.ReplaceAllString(text, "${1}xxxxx@")
}
