package compare

import (
	"fmt"
	"html"
	"strings"
)

// markup is HTML that is safe to write as it is.
//
// It stands in for html/template, whose calls by reflection keep the linker from dropping any
// unused method of the drivers. That makes the whole command half as large again.
type markup string

// tag is like Sprintf with only %s, and escapes every argument that isn't markup. Text may
// go between tags, or in the quoted value of a class.
func tag(format markup, args ...any) markup {
	safe := make([]any, len(args))
	for i, arg := range args {
		if m, ok := arg.(markup); ok {
			safe[i] = m
		} else {
			safe[i] = html.EscapeString(fmt.Sprint(arg))
		}
	}
	return markup(fmt.Sprintf(string(format), safe...))
}

// each renders the items, one on a line.
func each[T any](items []T, render func(T) markup) markup {
	var b strings.Builder
	for _, item := range items {
		b.WriteString("\n" + string(render(item)))
	}
	return markup(b.String())
}
