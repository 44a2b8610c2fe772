// Motto prints the file /motto. It is the only program in the images that hold it.
package main

import "os"

func main() {
	text, err := os.ReadFile("/motto")
	if err != nil {
		panic(err)
	}
	os.Stdout.Write(text)
}
