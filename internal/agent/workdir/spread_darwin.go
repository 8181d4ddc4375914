package workdir

func spreadDirectories(string) {}
