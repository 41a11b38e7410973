// Package edgelite runs models that `lite compile` has turned into C libraries.
//
// It works with any number of models, but needs the header of one for the declarations that all
// share. That is model.h, unless CGO_CFLAGS defines EDGELITE_HEADER.
package edgelite

/*
#ifndef EDGELITE_HEADER
#define EDGELITE_HEADER "model.h"
#endif
#include EDGELITE_HEADER
#include <stdlib.h>
*/
import "C"

import (
	"runtime"
	"sync"
	"unsafe"
)

// Status is the class of an Error. Match one with errors.Is.
type Status int32

const (
	ErrMissingArgument Status = C.LITE_MISSING_ARGUMENT_ERROR
	ErrOutOfRange      Status = C.LITE_OUT_OF_RANGE_ERROR
	ErrInput           Status = C.LITE_INPUT_ERROR
	ErrUnsupported     Status = C.LITE_UNSUPPORTED_ERROR
	ErrMemoryLimit     Status = C.LITE_MEMORY_LIMIT_ERROR
	ErrState           Status = C.LITE_STATE_ERROR
)

func (s Status) Error() string { return C.GoString(C.lite_get_status_name(C.lite_status(s))) }

// Error is a failure with the library's message.
type Error struct {
	Status  Status
	Message string
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Status }

// Options configure a Predictor. Zero means the default.
type Options struct {
	ThreadCount int
	MemoryLimit int
}

// A binding is Go memory that the C predictor points to, and that is pinned for that long.
type binding struct {
	data   []byte
	pinner runtime.Pinner
}

func (b *binding) replace(data []byte) {
	b.pinner.Unpin()
	b.data = data
	if len(data) > 0 {
		b.pinner.Pin(&data[0])
	}
}

// The resources are apart from the Predictor, so that its cleanup can release them.
type resources struct {
	handle          *C.lite_predictor
	inputs, outputs []binding
}

func (r *resources) release() {
	if r.handle != nil {
		C.lite_destroy_predictor(r.handle)
		r.handle = nil
	}
	for _, bindings := range [][]binding{r.inputs, r.outputs} {
		for index := range bindings {
			bindings[index].replace(nil)
		}
	}
}

// Predictor runs one model. Calls from several goroutines are serialized.
//
// The model reads and writes Go memory, so a Tensor stays valid after Close.
type Predictor struct {
	InputNames, OutputNames, Labels []string

	mutex sync.Mutex
	*resources
	hasOutputBuffers bool
}

// NewPredictor takes the result of a model's NAME_get_model().
func NewPredictor(model unsafe.Pointer, options Options) (*Predictor, error) {
	const messageBytes = 256
	descriptor, message := (*C.lite_model)(model), (*C.char)(C.calloc(messageBytes, 1))
	defer C.free(unsafe.Pointer(message))
	var info C.lite_model_info
	if status := C.lite_get_model_info(descriptor, &info); status != C.LITE_OK {
		return nil, &Error{Status(status), "model must not be nil"}
	}
	cOptions := C.lite_options{
		thread_count: C.size_t(options.ThreadCount), memory_limit: C.size_t(options.MemoryLimit),
		error_buffer: message, error_buffer_bytes: messageBytes,
	}
	var handle *C.lite_predictor
	if status := C.lite_create_predictor(descriptor, &cOptions, &handle); status != C.LITE_OK {
		return nil, &Error{Status(status), C.GoString(message)}
	}
	p := &Predictor{resources: &resources{
		handle, make([]binding, info.input_count), make([]binding, info.output_count),
	}}
	runtime.AddCleanup(p, (*resources).release, p.resources)
	var spec C.lite_tensor
	for index := range info.input_count {
		C.lite_get_input_spec(descriptor, index, &spec)
		p.InputNames = append(p.InputNames, C.GoString(spec.name))
	}
	for index := range info.output_count {
		C.lite_get_output_spec(descriptor, index, &spec)
		p.OutputNames = append(p.OutputNames, C.GoString(spec.name))
	}
	for index := range info.label_count {
		var label *C.char
		C.lite_get_label(descriptor, index, &label)
		p.Labels = append(p.Labels, C.GoString(label))
	}
	return p, nil
}

// InputCount returns the number of inputs.
func (p *Predictor) InputCount() int { return len(p.InputNames) }

// OutputCount returns the number of outputs.
func (p *Predictor) OutputCount() int { return len(p.OutputNames) }

// Close releases the threads and the C memory. Further calls do nothing.
func (p *Predictor) Close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.release()
}

// call runs `steps` under the lock, until one fails.
func (p *Predictor) call(steps ...func() C.lite_status) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.handle == nil {
		return &Error{ErrState, "the predictor is closed"}
	}
	for _, step := range steps {
		if status := step(); status != C.LITE_OK {
			return &Error{Status(status), C.GoString(C.lite_get_error_message(p.handle))}
		}
	}
	return nil
}

func (p *Predictor) bindInput(index int, data []byte) C.lite_status {
	status := C.lite_bind_input(p.handle, C.size_t(index), getAddress(data), C.size_t(len(data)))
	if status == C.LITE_OK {
		p.inputs[index].replace(data)
	}
	return status
}

func (p *Predictor) resizeInput(index int, shape []int64) C.lite_status {
	p.hasOutputBuffers = false
	dims := (*C.int64_t)(unsafe.SliceData(shape))
	return C.lite_resize_input(p.handle, C.size_t(index), dims, C.size_t(len(shape)))
}

// SetInput makes later runs read the input `index`, which gets `shape`, from `data` in place.
func (p *Predictor) SetInput(index int, shape []int64, data []byte) error {
	return p.call(
		func() C.lite_status { return p.resizeInput(index, shape) },
		func() C.lite_status { return p.bindInput(index, data) },
	)
}

// GetInput returns the tensor that runs read for the input `index`. Write to its Data.
func (p *Predictor) GetInput(index int) (result Tensor, err error) {
	var tensor C.lite_tensor
	err = p.call(
		func() C.lite_status { return C.lite_get_input(p.handle, C.size_t(index), &tensor) },
		func() (status C.lite_status) {
			if p.inputs[index].data == nil {
				status = p.bindInput(index, allocateBytes(tensor.byte_count))
			}
			result = makeTensor(&tensor, p.inputs[index].data[:tensor.byte_count])
			return status
		},
	)
	return result, err
}

// bindOutputs gives each output a buffer for the current shapes, unless its shape depends on data.
func (p *Predictor) bindOutputs() C.lite_status {
	for index := 0; !p.hasOutputBuffers && index < len(p.outputs); index++ {
		var tensor C.lite_tensor
		output, cIndex := &p.outputs[index], C.size_t(index)
		if C.lite_bind_output(p.handle, cIndex, nil, 0) == C.LITE_UNSUPPORTED_ERROR {
			continue
		}
		if status := C.lite_get_output(p.handle, cIndex, &tensor); status != C.LITE_OK {
			return status
		}
		if len(output.data) != int(tensor.byte_count) {
			output.replace(allocateBytes(tensor.byte_count))
		}
		C.lite_bind_output(p.handle, cIndex, getAddress(output.data), tensor.byte_count)
	}
	p.hasOutputBuffers = true
	return C.LITE_OK
}

// Run computes the outputs.
func (p *Predictor) Run() error {
	return p.call(p.bindOutputs, func() C.lite_status { return C.lite_run(p.handle) })
}

// GetOutput returns the output `index`, whose Data the next run may overwrite.
//
// Only an output whose shape depends on data is copied, since it is in the predictor's C memory.
func (p *Predictor) GetOutput(index int) (result Tensor, err error) {
	err = p.call(p.bindOutputs, func() C.lite_status {
		var tensor C.lite_tensor
		status := C.lite_get_output(p.handle, C.size_t(index), &tensor)
		if status == C.LITE_OK {
			data := p.outputs[index].data
			if data == nil {
				data = allocateBytes(tensor.byte_count)
				copy(data, unsafe.Slice((*byte)(tensor.data), tensor.byte_count))
			}
			result = makeTensor(&tensor, data)
		}
		return status
	})
	return result, err
}

// ResetState restores the initial values of the model's persistent tensors.
func (p *Predictor) ResetState() error {
	return p.call(func() C.lite_status { return C.lite_reset_state(p.handle) })
}

// DType is the type of a tensor's elements.
type DType int32

const (
	Float32 DType = C.LITE_FLOAT32
	Float16 DType = C.LITE_FLOAT16
	Float64 DType = C.LITE_FLOAT64
	Int8    DType = C.LITE_INT8
	Int16   DType = C.LITE_INT16
	Int32   DType = C.LITE_INT32
	Int64   DType = C.LITE_INT64
	Uint8   DType = C.LITE_UINT8
	Uint16  DType = C.LITE_UINT16
	Uint32  DType = C.LITE_UINT32
	Uint64  DType = C.LITE_UINT64
	Bool    DType = C.LITE_BOOL
)

// Tensor is a view of an input or an output. Unless Scale is 0, a value means
// (value - ZeroPoint) * Scale.
type Tensor struct {
	Name      string
	DType     DType
	Shape     []int64
	Scale     float32
	ZeroPoint int32
	Data      []byte
}

func makeTensor(tensor *C.lite_tensor, data []byte) Tensor {
	shape := make([]int64, tensor.rank)
	for axis := range shape {
		shape[axis] = int64(tensor.dims[axis])
	}
	return Tensor{
		C.GoString(tensor.name), DType(tensor.dtype), shape,
		float32(tensor.scale), int32(tensor.zero_point), data,
	}
}
