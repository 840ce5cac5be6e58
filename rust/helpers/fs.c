// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/path.h>

bool kext_file_has_current_cred(const struct file *file)
{
	return file->f_cred == current_cred();
}

struct inode *kext_file_get_path(const struct file *file, struct path *path)
{
	*path = file->f_path;
	path_get(path);
	return file_inode(file);
}
