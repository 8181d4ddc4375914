package backup

import "io"

func Check(file io.ReadSeeker) error {
	_, err := check(file)
	return err
}
