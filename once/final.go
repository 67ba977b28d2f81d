package once

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	maxMessage = 4096
	maxCauses  = 64
	causeSize  = 8
)

// Final marks err as the request's answer, as when a card is declined. It is stored, and
// duplicates get it instead of running the function. Final(nil) is nil.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return &FinalError{err: err}
}

// FinalError is an error marked by [Final], or the replay of one. A replay has the first
// 4 KiB of the message. With [errors.Is] it matches any error of the same type and text
// as one that the original wrapped, so sentinels work; [errors.As] can't reach those.
type FinalError struct {
	err     error // nil in a replay
	message string
	causes  []cause
}

// cause identifies an error across processes.
type cause [causeSize]byte

func causeOf(err error) cause {
	sum := sha256.Sum256(fmt.Appendf(nil, "%T %v", err, err))
	return cause(sum[:causeSize])
}

// Error returns the text of the error given to [Final], in a replay too.
func (e *FinalError) Error() string {
	if e.err != nil {
		return e.err.Error()
	}
	return e.message
}

// Unwrap returns the error given to [Final], or nil in a replay.
func (e *FinalError) Unwrap() error { return e.err }

// Is reports whether the original of a replay wrapped an error like target.
func (e *FinalError) Is(target error) bool { return slices.Contains(e.causes, causeOf(target)) }

func isFinal(err error) bool {
	_, ok := errors.AsType[*FinalError](err)
	return ok
}

// causesOf appends the causes in err's tree.
func causesOf(list []cause, err error) []cause {
	if err == nil || len(list) >= maxCauses {
		return list
	}
	list = append(list, causeOf(err))
	if final, ok := err.(*FinalError); ok { //nolint:errorlint // this is the walk
		list = append(list, final.causes...)
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range joined.Unwrap() {
			list = causesOf(list, inner)
		}
	}
	return causesOf(list, errors.Unwrap(err))
}

// encodeFailure gives the number of causes in one byte, the causes, and the message.
func encodeFailure(err error) []byte {
	causes := causesOf(nil, err)
	causes = causes[:min(len(causes), maxCauses)]
	data := []byte{byte(len(causes))}
	for _, c := range causes {
		data = append(data, c[:]...)
	}
	return append(data, clip(err.Error())...)
}

func decodeFailure(data []byte) error {
	if len(data) == 0 || len(data) < 1+int(data[0])*causeSize {
		return errDamaged
	}
	end := 1 + int(data[0])*causeSize
	e := &FinalError{message: string(data[end:])}
	for c := range slices.Chunk(data[1:end], causeSize) {
		e.causes = append(e.causes, cause(c))
	}
	return e
}

func clip(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + "..."
}
