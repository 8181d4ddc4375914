package backup

import "io"

var BackupWithClock = backUp

func Check(file io.ReadSeeker) error {
	_, err := check(file)
	return err
}
