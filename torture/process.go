//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/turnlock/turnlock/internal/faultproxy"
)

// A victim is a client as its trial sees it: a process, and a proxy to each server.
type victim struct {
	orders  orders
	proxies []*faultproxy.Proxy
	log     *os.File
	// crashed hears of a process that ended by itself.
	crashed context.CancelCauseFunc

	cmd    *exec.Cmd
	exited chan struct{}
}

// connect gives the client a proxy to each server.
func (v *victim) connect(servers []string) error {
	v.orders.Via = map[string]string{}
	for _, addr := range servers {
		proxy, err := faultproxy.Listen(addr)
		if err != nil {
			return err
		}
		v.proxies, v.orders.Via[addr] = append(v.proxies, proxy), proxy.Addr
	}
	return nil
}

func (v *victim) start() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	v.orders.Seed++
	text, err := json.Marshal(v.orders)
	if err != nil {
		return err
	}
	cmd, exited := exec.Command(program), make(chan struct{})
	cmd.Env, cmd.Stderr = append(cmd.Environ(), clientVariable+"="+string(text)), v.log
	if _, err := cmd.StdinPipe(); err != nil { // the client ends when this closes
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	v.cmd, v.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait()
		if status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGKILL {
			v.crashed(fmt.Errorf("client %d ended by itself: %s", v.orders.Client, cmd.ProcessState))
		}
	}()
	return nil
}

// signal can only fail if the process has crashed, which is reported anyway.
func (v *victim) signal(sig syscall.Signal) { _ = v.cmd.Process.Signal(sig) }

func (v *victim) kill() {
	if v.cmd != nil {
		v.signal(syscall.SIGKILL)
		<-v.exited
	}
}

func (v *victim) heal() (err error) {
	for _, p := range v.proxies {
		err = errors.Join(err, p.Heal())
	}
	return err
}

func (v *victim) close() {
	v.kill()
	for _, p := range v.proxies {
		p.Close()
	}
}
