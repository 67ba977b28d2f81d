package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for want, spellings := range map[time.Duration][]string{
		0:                      {"0", "0s", "0.0"},
		500 * time.Millisecond: {"0.5", ".5", "500ms", "500 MS"},
		30 * time.Second:       {"30", "30s", "30S", " 30 ", "30 seconds", "30\u00a0s", "030"},
		90 * time.Minute:       {"1h30m", "1h 30m", "1.5H", "90min", "1 hour 30 minutes"},
		48 * time.Hour:         {"2d", "2 Days", "1d24h"},
	} {
		for _, text := range spellings {
			got, err := parseDuration(text)
			assert.NoError(t, err, text)
			assert.Equal(t, want, got, text)
		}
	}
	for text, cause := range map[string]string{
		"": "like 30", "s": "like 30", "1,5": "like 30", "1:30": "like 30", "1 30": "like 30", "1.2.3": "like 30",
		"NaN": "like 30", "inf": "like 30", "1e3": `unit "e"`, "2 months": `unit "months"`,
		"1h30": "30 needs a unit", "-1": "negative", "999999w": "too long",
	} {
		_, err := parseDuration(text)
		assert.ErrorContains(t, err, cause, text)
	}
}
