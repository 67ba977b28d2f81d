package volume

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPathThatDoesNotExistYetIsOnItsAncestorsVolume(t *testing.T) {
	if v, _ := at("/dev/shm"); v.Kind != Memory {
		t.Skip("/dev/shm is not a tmpfs")
	}
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink("/dev/shm", link))
	require.Equal(t, Volume{Memory, "tmpfs"}, Of(filepath.Join(link, "not", "yet", "locks.db")))
}

func TestOnlyFileSystemsThatHostsShareCountAsNetwork(t *testing.T) {
	const nfs, cifs, ext4, xfs, fuse = 0x6969, 0xff534d42, 0xef53, 0x58465342, 0x65735546
	for magic, kind := range map[uint32]Kind{nfs: Network, cifs: Network, ext4: Local, xfs: Local, fuse: Foreign} {
		require.Equal(t, kind, byMagic(magic).Kind, "%#x", magic)
	}
}
