package volume

import "golang.org/x/sys/windows"

func at(path string) (Volume, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return Volume{}, err
	}
	root := make([]uint16, windows.MAX_LONG_PATH)
	if err := windows.GetVolumePathName(name, &root[0], windows.MAX_LONG_PATH); err != nil {
		return Volume{}, err
	}
	switch windows.GetDriveType(&root[0]) {
	case windows.DRIVE_REMOTE:
		return Volume{Network, "a network drive"}, nil
	case windows.DRIVE_RAMDISK:
		return Volume{Memory, "a RAM disk"}, nil
	case windows.DRIVE_FIXED, windows.DRIVE_REMOVABLE:
		return Volume{Kind: Local}, nil
	}
	return Volume{}, nil
}
