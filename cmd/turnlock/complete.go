package main

import (
	"context"
	"errors"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
)

// completionTimeout is how long a person at the Tab key waits for the store.
const completionTimeout = 2 * time.Second

// addCompletion adds cobra's completion command, and keeps files out of the suggestions for
// whatever isn't one.
func addCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "completion":
			cmd.Short = "Print a script that completes subcommands, flags and lock names"
			cmd.Example = `  source <(turnlock completion bash)   # in ~/.bashrc; needs bash-completion
  source <(turnlock completion zsh)    # in ~/.zshrc, after compinit
  turnlock completion fish > ~/.config/fish/completions/turnlock.fish`
			// By default it would print its help and succeed, and the shell would run that text.
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = func(*cobra.Command, []string) error {
				return errors.New("name a shell: bash, zsh, fish or powershell")
			}
		case "run":
			cmd.ValidArgsFunction = thenFiles(cmd.ValidArgsFunction)
		case "once":
			cmd.ValidArgsFunction = thenFiles(cobra.NoFileCompletions)
		}
	}
}

// thenFiles leaves the words after the first to the shell.
func thenFiles(first cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return first(cmd, args, prefix)
	}
}

// completeName suggests the locks in use. A store that fails suggests none.
func (a *app) completeName(cmd *cobra.Command, args []string, prefix string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	a.quiet = true
	ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
	defer cancel()
	cmd.SetContext(ctx)
	_ = a.withClient(cmd, func(ctx context.Context, client *turnlock.Client) error {
		states, err := client.List(ctx, prefix)
		for _, s := range states {
			if plainWord(s.Name) {
				names = append(names, s.Name)
			}
		}
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}

// plainWord reports whether a name means only itself to a shell and to its completion script.
// Anyone who can take a lock chooses its name, and bash expands what it is offered.
func plainWord(name string) bool {
	return !strings.ContainsAny(name[:1], "-_:=") && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@+,=", r)
	})
}
