//go:build !purego

#include "textflag.h"

// With four equal columns and a zero key, AES's last round is only the S-box.
TEXT ·subWord(SB), NOSPLIT, $0-12
	MOVL       word+0(FP), AX
	MOVQ       AX, X0
	PSHUFD     $0, X0, X0
	PXOR       X1, X1
	AESENCLAST X1, X0
	MOVQ       X0, AX
	MOVL       AX, ret+8(FP)
	RET

#define ROUND(offset) MOVOU offset(BX), X1; AESENC X1, X0

TEXT ·chainAESNI(SB), NOSPLIT, $0-56
	MOVQ  state+0(FP), DI
	MOVQ  schedule_base+8(FP), BX
	MOVQ  schedule_len+16(FP), DX
	MOVQ  data_base+32(FP), SI
	MOVQ  data_len+40(FP), CX
	MOVOU (DI), X0
	MOVOU (BX), X2                 // the first round key
	MOVOU -16(BX)(DX*4), X3        // the last
	SHRQ  $4, CX
	JZ    done

block:
	MOVOU (SI), X1
	PXOR  X2, X1
	PXOR  X1, X0
	ROUND(16)
	ROUND(32)
	ROUND(48)
	ROUND(64)
	ROUND(80)
	ROUND(96)
	ROUND(112)
	ROUND(128)
	ROUND(144)
	CMPQ  DX, $44                  // AES-128 has eleven round keys
	JEQ   last
	ROUND(160)
	ROUND(176)
	ROUND(192)
	ROUND(208)

last:
	AESENCLAST X3, X0
	ADDQ       $16, SI
	DECQ       CX
	JNZ        block

done:
	MOVOU X0, (DI)
	RET
