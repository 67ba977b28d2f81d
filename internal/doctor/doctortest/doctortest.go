// Package doctortest lets a store's tests run the doctor on servers that are slow to start.
package doctortest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/doctor"
)

// Expect examines a store, and returns a line for each finding:
//
//	LEVEL CHECK: DETAIL [SERVERS] FIX
//
// The verdict must be as given, and each pattern must match from the start of a line.
func Expect(t *testing.T, url string, verdict doctor.Level, patterns ...string) string {
	t.Helper()
	report := doctor.Examine(t.Context(), url)
	var lines strings.Builder
	fmt.Fprintln(&lines, report.Store)
	for _, f := range report.Findings {
		require.Equal(t, f.Level == doctor.OK, f.Fix == "", "all but what is OK must have a fix: %+v", f)
		fmt.Fprintln(&lines, f.Level, f.Check+":", f.Detail, f.Servers, f.Fix)
	}
	text := lines.String()
	t.Log(text)
	require.Equal(t, verdict, report.Verdict())
	for _, pattern := range patterns {
		require.Regexp(t, "(?m)^"+pattern, text)
	}
	return text
}
