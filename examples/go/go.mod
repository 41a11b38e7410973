module example.com/edgelite-go

go 1.24
