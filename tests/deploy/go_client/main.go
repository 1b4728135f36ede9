// Converts three values through the server that its argument names, and then sends a bad request.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"example.com/app/narrowcastv1"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	connection, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer connection.Close()
	client := narrowcastv1.NewConverterServiceClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	data, err := binary.Append(nil, binary.LittleEndian, []float32{300, -2.5, 7})
	check(err)
	request := &narrowcastv1.ConvertRequest{
		Input:       &narrowcastv1.Tensor{Dtype: narrowcastv1.DataType_DATA_TYPE_FLOAT32, Shape: []int64{3}, Data: data},
		OutputDtype: narrowcastv1.DataType_DATA_TYPE_INT8,
	}
	reply, err := client.Convert(ctx, request)
	check(err)
	var values [3]int8
	_, err = binary.Decode(reply.Output.Data, binary.LittleEndian, &values)
	check(err)
	fmt.Println(values, reply.OverflowCount)

	request.Input.Shape = []int64{4}
	_, err = client.Convert(ctx, request)
	fmt.Println(status.Code(err))
}
