//go:build !unix

package testserver

import "os/exec"

func shedRoot(*exec.Cmd, string) error { return nil }
