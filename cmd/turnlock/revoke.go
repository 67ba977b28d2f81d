package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
)

func (a *app) revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "revoke NAME",
		SuggestFor: []string{"unlock", "release", "kill", "rm"},
		Short:      "Tell the holders of a lock to stop",
		Long: `Tell every holder of the lock NAME to stop, print who they were, and return. The lock
passes on when they have stopped or their leases end, so holders never overlap.`,
		Example: `  turnlock revoke backup
  turnlock revoke backup && turnlock run backup -- true   # and wait until it is free`,
		Args:              oneName,
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withClient(cmd, func(ctx context.Context, client *turnlock.Client) error {
				revoked, err := client.Revoke(ctx, args[0])
				if err != nil || a.quiet {
					return err
				}
				if len(revoked) == 0 {
					say("nobody holds %q", args[0])
				}
				for _, e := range revoked {
					if e.Released {
						fmt.Printf("ended the minimum hold of %s by %s (token %d)\n", cell(args[0]), cell(e.Owner), e.Token)
						continue
					}
					fmt.Printf("revoked %s from %s (token %d); it is free in %s at most\n",
						cell(args[0]), cell(e.Owner), e.Token, brief(e.TimeLeft))
				}
				return nil
			})
		},
	}
}
