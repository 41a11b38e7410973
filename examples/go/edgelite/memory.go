package edgelite

import "unsafe"

// Element is a type that a tensor can contain.
type Element interface {
	float32 | float64 | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | bool
}

// ViewAs returns `data` as elements of type T, without a copy.
func ViewAs[T Element](data []byte) []T {
	var element T
	return unsafe.Slice((*T)(getAddress(data)), len(data)/int(unsafe.Sizeof(element)))
}

// ViewAsBytes returns the bytes of `elements`, without a copy.
func ViewAsBytes[T Element](elements []T) []byte {
	address := (*byte)(unsafe.Pointer(unsafe.SliceData(elements)))
	return unsafe.Slice(address, len(elements)*int(unsafe.Sizeof(elements[0])))
}

// getAddress returns nil for an empty slice, which the library then does not retain.
func getAddress(data []byte) unsafe.Pointer {
	if len(data) == 0 {
		return nil
	}
	return unsafe.Pointer(&data[0])
}

// allocateBytes returns zeroed memory that is aligned for any element type.
func allocateBytes[Size ~uint32 | ~uint64](byteCount Size) []byte {
	return ViewAsBytes(make([]uint64, (byteCount+7)/8))[:byteCount]
}
