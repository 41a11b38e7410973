// The Go package's contract, on the "growth" model of support/cases/data_shapes.py.
package main

// #include "growth.h"
import "C"

import (
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"example.com/edgelite-go/edgelite"
)

func check(condition bool) {
	if !condition {
		panic("check failed")
	}
}

func createPredictor() *edgelite.Predictor {
	p, err := edgelite.NewPredictor(unsafe.Pointer(C.growth_get_model()), edgelite.Options{})
	check(err == nil)
	return p
}

func main() {
	p, x := createPredictor(), []float32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	check(p.InputCount() == 4 && slices.Equal(p.OutputNames, []string{"y0", "y1"}))
	check(errors.Is(p.SetInput(0, []int64{3, 5}, edgelite.ViewAsBytes(x)), edgelite.ErrInput))
	check(errors.Is(p.SetInput(-1, nil, nil), edgelite.ErrOutOfRange))
	check(p.SetInput(0, []int64{2, 5}, edgelite.ViewAsBytes(x)) == nil)
	for index := 1; index < 4; index++ {
		input, err := p.GetInput(index)
		check(err == nil)
		input.Data[0] = 1
	}
	check(p.Run() == nil)
	grown, _ := p.GetOutput(0)
	doubled, _ := p.GetOutput(1)
	check(slices.Equal(grown.Shape, []int64{3, 5}) && edgelite.ViewAs[float32](doubled.Data)[9] == 20)
	x[9] = 50 // Neither the input nor the output is a copy.
	check(p.Run() == nil && edgelite.ViewAs[float32](doubled.Data)[9] == 100)
	check(p.SetInput(0, []int64{1, 5}, edgelite.ViewAsBytes(x)) == nil && p.Run() == nil)
	p.Close()
	p.Close()
	check(errors.Is(p.Run(), edgelite.ErrState))
	for range 20 { // These are released by their cleanups.
		check(createPredictor().Run() == nil)
		runtime.GC()
	}
	check(edgelite.ViewAs[float32](doubled.Data)[9] == 100 && edgelite.ViewAs[float32](grown.Data)[14] == 40)
}
