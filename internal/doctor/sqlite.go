package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/internal/volume"
)

const permitFile = "name a file that is missing or an SQLite database, and let this user write to it, to its directory, and to the -wal and -shm files beside it"

var sqliteKind = kind{
	survey: surveySQLite, reach: permitFile, permit: permitFile,
	write: "free some space on the disk, or end the process that keeps the file locked",
}

func surveySQLite(_ context.Context, r *Report, url string) {
	u, _ := storeurl.Parse(url) // the store has read it
	given, _ := u.FilePath()
	path, _ := filepath.Abs(given)
	const move = "keep the file on a local disk, in a directory such as /var/lib/turnlock"

	switch c, v := r.check("file system"), volume.Of(path); v.Kind {
	case volume.Network: // refused by the store
		return
	case volume.Local:
		c.ok("a local disk; the locks hold on this host only")
	case volume.Foreign:
		c.warn(fmt.Sprintf("the file is on %s, which may be remote or lack the file locks that SQLite needs", v.Name), move)
	case volume.Memory:
		c.warn(fmt.Sprintf("the file is on %s, so a restart forgets which keys have run", v.Name), move)
	case volume.Layered:
		c.warn(fmt.Sprintf("the file is on %s, so in a container no other container sees its locks, and a new one starts without them", v.Name),
			"keep the file on a volume that is mounted from the host's disk")
	case volume.Unknown:
		c.found(Unchecked, "the system doesn't say what kind it is", "make sure that the file is on a local disk, and not on NFS or SMB")
	}

	c := r.check("path")
	if !filepath.IsAbs(given) {
		c.warn("the path is relative, so a process in another directory has locks of its own", "write sqlite:"+path)
	}
	if temporary(path) {
		c.warn("the file is in a temporary directory, which the system may clean or make private to a service", move)
	}
}

func temporary(path string) bool {
	return slices.ContainsFunc([]string{os.TempDir(), "/tmp", "/var/tmp"}, func(dir string) bool {
		return strings.HasPrefix(path, filepath.Clean(dir)+string(filepath.Separator))
	})
}
