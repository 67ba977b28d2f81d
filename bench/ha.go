package main

import (
	"context"

	"github.com/redis/go-redis/v9/logging"
)

// haRows joins the rows of the stores that survive the loss of a server.
func haRows(ctx context.Context, sc *scope) ([]row, error) {
	logging.Disable() // go-redis would print each failed look at a dead server
	var all []row
	for _, rows := range haParts {
		more, err := rows(ctx, sc)
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return all, nil
}

var haParts = []func(context.Context, *scope) ([]row, error){
	clusterRows,
	redlockRows,
	mongoFailoverRows,
}
