package volume

import (
	"strings"

	"golang.org/x/sys/unix"
)

func at(path string) (Volume, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return Volume{}, err
	}
	switch name := unix.ByteSliceToString(fs.Fstypename[:]); {
	case strings.Contains(name, "fuse"), name == "AppleVirtIOFS":
		return Volume{Foreign, name}, nil
	case fs.Flags&unix.MNT_LOCAL == 0:
		return Volume{Network, name}, nil
	default:
		return Volume{Local, name}, nil
	}
}
