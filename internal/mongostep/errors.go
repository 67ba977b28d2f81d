package mongostep

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock/store"
)

// refusals are the server's codes that a retry won't mend: FailedToParse, Unauthorized,
// AuthenticationFailed, InvalidNamespace, DocumentValidationFailure,
// CommandNotSupportedOnView and BSONObjectTooLarge.
var refusals = []int{9, 13, 18, 73, 121, 166, 10334}

// Classify wraps store.ErrRefused around the errors that a retry won't mend.
func Classify(err error) error {
	if err == nil {
		return nil
	}
	server, ok := errors.AsType[mongo.ServerError](err)
	// A failed handshake is not a ServerError.
	if ok && slices.ContainsFunc(refusals, server.HasErrorCode) || strings.Contains(err.Error(), "(AuthenticationFailed)") {
		return fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	return err
}
