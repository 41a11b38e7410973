// Classify prints the best class for the raw input tensor in a file.
//
//	lite compile model.lite --for host -o model.a
//	CGO_CFLAGS=-I$PWD CGO_LDFLAGS=$PWD/model.a go run ./classify INPUT
package main

// #include "model.h"
import "C"

import (
	"fmt"
	"os"
	"slices"
	"unsafe"

	"example.com/edgelite-go/edgelite"
)

func createPredictor() (*edgelite.Predictor, error) {
	return edgelite.NewPredictor(unsafe.Pointer(C.model_get_model()), edgelite.Options{ThreadCount: 2})
}

func dequantize[T int8 | uint8](tensor edgelite.Tensor) (scores []float32) {
	for _, value := range edgelite.ViewAs[T](tensor.Data) {
		scores = append(scores, float32(int32(value)-tensor.ZeroPoint)*tensor.Scale)
	}
	return scores
}

func getScores(tensor edgelite.Tensor) []float32 {
	switch tensor.DType {
	case edgelite.Int8:
		return dequantize[int8](tensor)
	case edgelite.Uint8:
		return dequantize[uint8](tensor)
	}
	return edgelite.ViewAs[float32](tensor.Data)
}

func classify(path string) error {
	contents, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	predictor, err := createPredictor()
	if err != nil {
		return err
	}
	defer predictor.Close()
	input, err := predictor.GetInput(0)
	if err == nil {
		err = predictor.SetInput(0, input.Shape, contents)
	}
	if err == nil {
		err = predictor.Run()
	}
	if err != nil {
		return err
	}
	output, err := predictor.GetOutput(0)
	if err != nil {
		return err
	}
	scores, label := getScores(output), ""
	best := slices.Index(scores, slices.Max(scores))
	if best < len(predictor.Labels) {
		label = predictor.Labels[best]
	}
	fmt.Printf("%d %.4f %s\n", best, scores[best], label)
	return nil
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: classify INPUT")
		os.Exit(2)
	}
	if err := classify(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
