package volume

import "golang.org/x/sys/unix"

// Types that the kernel's headers don't name.
const (
	gfs2Magic   = 0x01161970
	gpfsMagic   = 0x47504653
	lustreMagic = 0x0bd00bd0
)

func at(path string) (Volume, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return Volume{}, err
	}
	return byMagic(uint32(fs.Type)), nil // the field is signed on some machines
}

func byMagic(magic uint32) Volume {
	switch magic {
	case unix.NFS_SUPER_MAGIC:
		return Volume{Network, "NFS"}
	case unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC:
		return Volume{Network, "SMB"}
	case unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC:
		return Volume{Network, "AFS"}
	case unix.CEPH_SUPER_MAGIC:
		return Volume{Network, "CephFS"}
	case lustreMagic:
		return Volume{Network, "Lustre"}
	case gpfsMagic, gfs2Magic, unix.OCFS2_SUPER_MAGIC:
		return Volume{Network, "GPFS, GFS2 or OCFS2"}
	case unix.FUSE_SUPER_MAGIC:
		return Volume{Foreign, "FUSE"}
	case unix.V9FS_MAGIC:
		return Volume{Foreign, "9P"}
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return Volume{Memory, "tmpfs"}
	case unix.OVERLAYFS_SUPER_MAGIC:
		return Volume{Layered, "overlayfs"}
	}
	return Volume{Kind: Local}
}
