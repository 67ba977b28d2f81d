// Package volume tells what kind of file system a path is on.
package volume

import "path/filepath"

// Kind is what matters about a file system to processes that share a file on it.
type Kind uint8

// The kinds.
const (
	// Unknown means that the system wouldn't say.
	Unknown Kind = iota
	// Local is a disk of this host.
	Local
	// Network is one that several hosts can mount.
	Network
	// Foreign is served by another program or by a virtual machine's host, from anywhere.
	Foreign
	// Memory is emptied by a restart.
	Memory
	// Layered is usually the private root of a container.
	Layered
)

// Volume is a mounted file system.
type Volume struct {
	Kind Kind
	// Name is that of its type, such as NFS. It may be empty.
	Name string
}

// Of returns the volume that has an absolute path, or would have it once it is created.
func Of(path string) Volume {
	for {
		v, err := at(path)
		if err == nil || path == filepath.Dir(path) {
			return v
		}
		path = filepath.Dir(path)
	}
}
