//! Refuses a file that another host could open too: SQLite's log is shared through memory.

use std::path::Path;

use lock_core::BackendError;
use rustix::fs::{StatFs, statfs};

/// Linux's numbers for the file systems that are known to serve one host.
#[cfg(any(target_os = "linux", target_os = "android"))]
const LOCAL: [u32; 16] = [
    0xef53,      // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xca45_1a4e, // bcachefs
    0xf2f5_2010, // F2FS
    0x794c_7630, // overlayfs
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
    0x2405_1905, // UBIFS
    0x3153_464a, // JFS
    0x5265_4973, // ReiserFS
    0x3434,      // NILFS
    0x4d44,      // FAT
    0x2011_bab0, // exFAT
    0x7366_746e, // NTFS
];

#[cfg(any(target_os = "linux", target_os = "android"))]
fn is_local(found: &StatFs) -> bool {
    LOCAL.contains(&(found.f_type as u32))
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn is_local(found: &StatFs) -> bool {
    const MNT_LOCAL: u64 = 0x1000;
    found.f_flags as u64 & MNT_LOCAL != 0
}

/// It opens nothing, since closing any descriptor of the file would drop this process's locks on it.
pub(super) fn require_local(path: &Path) -> Result<(), BackendError> {
    let shown = path.display();
    match statfs(path) {
        Ok(found) if is_local(&found) => Ok(()),
        Ok(_) => Err(BackendError::refused(format!(
            "{shown} is on a network file system, or one that is not known to be local, where \
             SQLite cannot exclude other hosts. Choose a local disk; or if this is one, add \
             local_disk=true to the URL"
        ))),
        Err(error) => Err(BackendError::refused(format!("cannot use {shown}: {error}"))),
    }
}
