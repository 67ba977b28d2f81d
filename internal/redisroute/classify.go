package redisroute

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/store"
)

// Classify marks the server's errors that a retry won't mend.
func Classify(err error) error {
	var reply redis.Error
	if !errors.As(err, &reply) {
		return err
	}
	// The server quotes the arguments of a command that it lacks, and AUTH's is the password.
	if head, _, quotes := strings.Cut(reply.Error(), ", with args beginning with"); quotes {
		return fmt.Errorf("%w: %s", store.ErrRefused, head)
	}
	for _, mark := range []string{"NOAUTH", "WRONGPASS", "NOPERM", "WRONGTYPE", "ACL failure", "executing the script can't", "ERR unknown command", "ERR DB index", "ERR AUTH"} {
		if strings.Contains(reply.Error(), mark) {
			return fmt.Errorf("%w: %w", store.ErrRefused, err)
		}
	}
	return err
}
